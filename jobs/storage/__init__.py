"""What stores jobs: enqueueing, claims, limits and the SQL beneath them."""
