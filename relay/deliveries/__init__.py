"""Writes, which are stored as deliveries and then sent by the sender in each worker."""
