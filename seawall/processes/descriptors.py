import resource
from contextlib import suppress


def raise_descriptor_limit(wanted: int) -> None:
    """The usual soft limit of 1,024 is too low for some hundreds of calls at once."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
    if soft != resource.RLIM_INFINITY and soft < allowed:
        with suppress(ValueError):  # macOS has a lower limit that it does not report.
            resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
