"""The private parts of Django's connections, requests, sessions, responses and request handler."""

import inspect
import sys
from collections.abc import Callable
from functools import cache, partial
from operator import attrgetter
from types import FrameType
from typing import Any, cast

from django.contrib.sessions.backends.base import SessionBase
from django.core.handlers import asgi
from django.core.handlers.asgi import ASGIHandler
from django.core.handlers.base import BaseHandler
from django.db.backends.base.base import BaseDatabaseWrapper
from django.http import HttpRequest, HttpResponseBase
from django.utils.functional import LazyObject, empty

GetResponse = Callable[[HttpRequest], HttpResponseBase]

# A connection's live list of `on_commit` hooks, each as (savepoint ids, function, robust).
commit_hooks: Callable[[Any], list[Any]] = attrgetter("run_on_commit")
# The live list of functions that a response's `close()` calls.
resource_closers: Callable[[Any], list[Callable[[], object]]] = attrgetter("_resource_closers")
# The iterator that a streaming response was given, without Django's wrapper.
original_iterator: Callable[[Any], Any] = attrgetter("_iterator")
_CONNECT = inspect.unwrap(BaseDatabaseWrapper.connect).__code__


def in_test_transaction(connection: Any) -> bool:
    return bool(connection.atomic_blocks) and getattr(connection.atomic_blocks[0], "_from_testcase", False)


def is_connecting() -> bool:
    """Whether the caller is setting a new connection up, as a receiver of `connection_created` does."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_code is not _CONNECT:
        frame = frame.f_back
    return frame is not None


def configure_pooled_connection(connection: Any) -> None:
    """Set the time zone and the role, which `init_connection_state` leaves to a pool if there is one."""
    if connection.pool:
        connection._configure_connection(connection.connection)


def is_stock_asgi_handler() -> bool:
    return ASGIHandler.__call__.__globals__ is vars(asgi)


def mark_logged(response: Any) -> None:
    response._has_been_logged = True  # Django then does not log it as an error.


def set_signal_sender(response: Any, sender: type) -> None:
    response._handler_class = sender  # `close()` sends `request_finished` with this sender.


def used_messages(request: HttpRequest) -> bool:
    messages = getattr(request, "_messages", None)
    return bool(getattr(messages, "added_new", False) or getattr(messages, "_loaded_data", None))


def used_csp_nonce(request: HttpRequest) -> bool:
    # Django's nonce is lazy, and django-csp sets the same attribute only when its own nonce is used.
    nonce = getattr(request, "_csp_nonce", None)
    return nonce is not None and getattr(nonce, "_wrapped", nonce) is not empty


def is_unevaluated(value: Any) -> bool:
    return issubclass(type(value), LazyObject) and value._wrapped is empty


def session_data(session: Any) -> dict[str, Any]:
    """The session's own dict, which is loaded if need be. A request without a session has an empty one."""
    return session._session if isinstance(session, SessionBase) else dict(session or {})  # type: ignore[attr-defined]


def watch_session(session: Any, wrap: Callable[[Any], Any], on_key: Callable[[], None]) -> None:
    """Pass the session's dict through `wrap` whenever it is used, and call `on_key` if its key is read."""
    # The `isinstance` call evaluates the lazy object.
    if issubclass(type(session), LazyObject) and isinstance(session, SessionBase):
        session = vars(session)["_wrapped"]
    if isinstance(session, SessionBase):
        vars(session).update(_seawall_wrap=wrap, _seawall_on_key=on_key)
        if not hasattr(session, "_seawall_is_loading"):
            session.__class__ = _watched_session(cast(Any, type(session)))


@cache
def _watched_session(cls: Any) -> Any:
    class Watched(cls):  # type: ignore[misc]
        # Django reads the key in order to load the session. That does not count as a read by the site.
        _seawall_is_loading = False
        # The site may make another session from this class, and nobody watches that one.
        _seawall_wrap = staticmethod(lambda data: data)
        _seawall_on_key = staticmethod(lambda: None)

        def __reduce_ex__(self, _: Any) -> Any:
            self._seawall_on_key()
            self._session.items()  # Whoever has the copy may read anything.
            state = {name: it for name, it in vars(self).items() if not name.startswith("_seawall")}
            return object.__new__, (cls,), state

        @property
        def session_key(self) -> Any:
            if not self._seawall_is_loading:
                self._seawall_on_key()
            return super().session_key

        @property
        def _session(self) -> Any:
            self._seawall_is_loading = True
            try:
                self._session_cache = self._seawall_wrap(super()._session)
            finally:
                self._seawall_is_loading = False
            return self._session_cache

        async def _aget_session(self, no_load: bool = False) -> Any:
            self._seawall_is_loading = True
            try:
                self._session_cache = self._seawall_wrap(await super()._aget_session(no_load))
            finally:
                self._seawall_is_loading = False
            return self._session_cache

    # The class's name salts the signature of the session's data.
    for name in ("__name__", "__qualname__", "__module__"):
        setattr(Watched, name, getattr(cls, name))
    return Watched


class HookedHandler(BaseHandler):
    """A handler with one hook outside all of the middleware, and one between the middleware and the view."""

    _middleware_chain: GetResponse

    def wrap_middleware(self, wrapper: Callable[[GetResponse, HttpRequest], HttpResponseBase]) -> None:
        self._middleware_chain = partial(wrapper, self._middleware_chain)

    def around_view(self, get_response: GetResponse, request: HttpRequest) -> HttpResponseBase:
        raise NotImplementedError

    def _get_response(self, request: HttpRequest) -> HttpResponseBase:
        return self.around_view(super()._get_response, request)  # type: ignore[misc]


def wrap_view_hooks(handler: Any, wrapper: Callable[[Any], Any]) -> None:
    """Wrap the middleware's `process_view`, `process_template_response` and `process_exception` methods."""
    for hooks in (
        handler._view_middleware,
        handler._template_response_middleware,
        handler._exception_middleware,
    ):
        hooks[:] = map(wrapper, hooks)
