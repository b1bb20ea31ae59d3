"""What operators see of an upstream, and what they have decided about it."""
