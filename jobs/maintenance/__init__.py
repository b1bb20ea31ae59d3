"""Periodic tasks that keep jobs moving when processes die and messages are lost."""
