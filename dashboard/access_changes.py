"""Tells every process when a token, a user, a group or a permission has changed."""

import threading
import time
from functools import partial
from typing import Any

from django.apps import apps
from django.contrib.auth import get_user_model
from django.contrib.auth.models import Group, Permission
from django.db import transaction
from django.db.models import signals
from knox.models import AuthToken

from dashboard.token_cache import EVERYONE, MAX_AGE, TOPIC, token_cache
from seawall.processes.state import per_process, start_thread
from seawall.redis import RedisDown, pubsub, redis_client

RETRY_EVERY = 0.1


def watch() -> None:
    user: Any = get_user_model()
    receivers: dict[Any, Any] = {
        AuthToken: _token_changed,
        user: _user_changed,
        Group: _changed,
        Permission: _changed,
    }
    for model in apps.get_models():  # A proxy model sends signals as itself, not as its concrete model.
        if receiver := receivers.get(model._meta.concrete_model):
            signals.post_save.connect(receiver, model)
            signals.post_delete.connect(receiver, model)
    for model, name in [(user, "groups"), (user, "user_permissions"), (Group, "permissions")]:
        if hasattr(model, name):
            signals.m2m_changed.connect(_m2m_changed, getattr(model, name).through)


def _token_changed(instance: Any, using: str, created: bool = False, **_: Any) -> None:
    if not created:
        _invalidate(str(instance.user_id), using)


def _user_changed(
    instance: Any, using: str, created: bool = False, update_fields: Any = None, **_: Any
) -> None:
    if not created and update_fields != {"last_login"}:
        _invalidate(str(instance.pk), using)


def _changed(using: str, created: bool = False, **_: Any) -> None:
    if not created:
        _invalidate(EVERYONE, using)


def _m2m_changed(instance: Any, action: str, using: str, **_: Any) -> None:
    if action.startswith("post_"):
        _invalidate(str(instance.pk) if isinstance(instance, get_user_model()) else EVERYONE, using)


def _invalidate(user: str, using: str) -> None:
    _invalidate_locally(user)  # Also before the commit, because a test's transaction never commits.
    transaction.on_commit(partial(_publish, user), using)


def _invalidate_locally(user: str) -> None:
    if token_cache.value is not None:
        token_cache.value.invalidate(user)


def _publish(user: str) -> None:
    _invalidate_locally(user)
    if redis_client().client is None:
        return
    try:
        pubsub().publish(TOPIC, user.encode())
    except RedisDown:
        publish_retrier().add()


class PublishRetrier:
    """Retries a failed publish. Other processes may still reach Redis, and so keep trusting their caches."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._retry_until = 0.0
        self.waiting = False

    def add(self) -> None:
        with self._lock:
            self._retry_until = time.monotonic() + MAX_AGE
            if not self.waiting:
                start_thread("access-changes", self._send)
                self.waiting = True

    def close(self) -> None:
        self._retry_until = 0.0

    def _send(self) -> None:
        while True:
            time.sleep(RETRY_EVERY)
            with self._lock:
                try:
                    if time.monotonic() < self._retry_until:
                        pubsub().publish(TOPIC, EVERYONE.encode())
                except RedisDown:
                    continue
                self.waiting = False
                return


publish_retrier = per_process(PublishRetrier)
