"""The building blocks of limits: a semaphore, rates, the request threads' budget and backoff."""
