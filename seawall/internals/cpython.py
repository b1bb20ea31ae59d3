import atexit
import concurrent.futures.thread  # noqa: F401  # Registers its join now, so that later hooks run before it.
import threading

# Like `atexit.register`, but the hook runs before Python joins its threads.
register_before_join = getattr(threading, "_register_atexit", atexit.register)
