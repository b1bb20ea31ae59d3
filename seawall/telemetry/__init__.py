"""Events, the counters that sum them over all processes, request ids and traces."""
