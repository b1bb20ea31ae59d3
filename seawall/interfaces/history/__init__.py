"""Large tables of work, such as jobs and deliveries, whose rows have a state and an id that sorts by age."""
