"""Verifies, stores and hands on the webhooks that partners send."""
