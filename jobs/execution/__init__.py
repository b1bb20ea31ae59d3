"""What runs a job: one attempt from its claim to its recorded outcome."""
