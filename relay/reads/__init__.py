"""The HTTP cache for reads."""
