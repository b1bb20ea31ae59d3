"""Composes Seawall's apps into a site: settings, routes, entry points and the `up` launcher."""

import gc

# At the default, young objects are walked again and again: for a fifth of the time that it takes to start,
# and for a sixth of a busy web process's time.
gc.set_threshold(20_000)
