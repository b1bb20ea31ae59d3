from typing import Any


def unshare_pools(backend: Any) -> None:
    """django-redis shares pools by URL. Its hook, CONNECTION_FACTORY, would replace the project's factory."""
    backend.client.connection_factory._pools = {}
