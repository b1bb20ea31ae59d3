import atexit
import concurrent.futures.thread  # noqa: F401  # Registers its join now, so that later hooks run before it.
import os
import threading

# Like `atexit.register`, but the hook runs before Python joins its threads.
register_before_join = getattr(threading, "_register_atexit", atexit.register)


def raw_environment() -> dict[bytes, bytes]:
    """The dict behind `os.environ`, which can be copied without decoding each variable."""
    return vars(os.environ)["_data"]  # type: ignore[no-any-return]
