"""`seawall drill` runs each failure scenario twice: on a typical Django site and on one with Seawall."""
