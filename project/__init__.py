"""Composes Seawall's apps into a site: settings, routes, entry points and the `up` launcher."""

import gc

# With the default threshold, the garbage collector scans young objects again and again. That takes a fifth of
# the start-up time, and a sixth of a busy web process's time.
gc.set_threshold(20_000)
