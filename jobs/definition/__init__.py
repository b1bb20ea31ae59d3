"""What defines a job: the decorator, its options and its arguments."""
