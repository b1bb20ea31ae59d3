"""Keeps jobs moving when processes die and messages vanish. One module for each duty."""
