"""Who is calling, and whether the relay takes the request."""
