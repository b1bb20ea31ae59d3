"""SQL for a table that is used as a queue. The relay's deliveries share it with jobs."""
