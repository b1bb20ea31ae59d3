"""What operators do to jobs, and what they are shown. The admin, API and commands call these."""
