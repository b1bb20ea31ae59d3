"""State that belongs to one process, and the record of which processes are alive."""
