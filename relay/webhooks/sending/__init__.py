"""Sends the messages that the site publishes to its customers' endpoints."""
