"""The data cache: process memory over Redis, with one load of a key at a time across the cluster.

A miss passes through these modules in order: `cache` (the API), `naming` (the tenant's keys and tags),
`read_through` (fresh, stale or load), `coalescing` (one load in this process), `leader` (one load in the
cluster), `load_request` (runs the loader), `cache_writes` (makes the entry) and `levels` (stores it).
"""
