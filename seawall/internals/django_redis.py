from typing import Any


def unshare_pools(backend: Any) -> None:
    """Give the backend connection pools of its own, where django-redis would share them by URL.

    The public way is CONNECTION_FACTORY, but setting that would replace the project's own factory.
    """
    backend.client.connection_factory._pools = {}
