"""Calls to upstreams, and the requests that are sent on at once."""
