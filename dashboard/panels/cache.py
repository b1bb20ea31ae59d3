from seawall.panels import Chart, Layer, Panel, admin_url, share
from seawall.telemetry.series import Counts


def panel(recent: Counts | None) -> Panel:
    found = Panel(admin_url("seawall_cache_cache_changelist"), charts=[CHART])
    hits, misses = (_hits(recent), recent.total("cache.misses")) if recent else (0, 0)
    ratio = hits / (hits + misses) if hits + misses else None
    note = "" if ratio is None else f"{hits:,} hits, {misses:,} misses"
    found.headlines["cache hit ratio"] = share(ratio, found.url, note=note)
    return found


def _hits(counts: Counts) -> int:
    return counts.total("cache.memory_hits", "cache.redis_hits")


CHART = Chart(
    "Cache",
    [
        Layer("hits", "good", _hits),
        Layer("stale", "warm", lambda counts: counts.total("cache.stale_answers")),
        Layer("misses", "grey", lambda counts: counts.total("cache.misses")),
    ],
)
