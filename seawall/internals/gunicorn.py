"""gunicorn passes its worker only to the hooks of its own configuration file, never to the application."""

import os
import signal
import sys
from typing import Any


def current_worker() -> Any:
    """This process's worker, found through its SIGABRT handler. None until it has set up its signals."""
    base = sys.modules.get("gunicorn.workers.base")
    owner = getattr(signal.getsignal(signal.SIGABRT), "__self__", None)
    return owner if base and isinstance(owner, base.Worker) and owner.pid == os.getpid() else None
