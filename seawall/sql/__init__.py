"""Database helpers: cancellable SQL, batch writes, the database's clock, and retries on disconnect."""
