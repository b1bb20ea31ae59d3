"""What a caller holds: a requests session or adapter, or an httpx transport."""
