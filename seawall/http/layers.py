"""Puts a view decorator's logic around any kind of view: function or class, Django or DRF, sync or async.

On class views a layer goes around the handler, such as `get`. So access mixins, and DRF's
authentication, permissions and throttles, have run before it, wherever the decorator was written.
"""

import functools
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, ClassVar, NamedTuple, TypeVar, cast

from asgiref.sync import ThreadSensitiveContext, async_to_sync, iscoroutinefunction, sync_to_async
from django.core.exceptions import ImproperlyConfigured
from django.http import HttpRequest, HttpResponseBase
from django.views import View

from seawall.cancellation.interrupts import held_back, interruptible
from seawall.internals import ninja
from seawall.internals.rest_framework import django_request

ViewT = TypeVar("ViewT", bound=Callable[..., Any])

AROUND_MISS = "_seawall_around_miss"  # An attribute of the request, which the server entry sets.


class Depth(IntEnum):
    """Layers on one view run in this order however they are stacked: a cache hit takes no permit."""

    DISCONNECT = 1
    DEADLINE = 2
    CACHE = 3
    LIMIT = 4
    IDEMPOTENCY = 5  # Its transaction must not stay open while a request queues.


@dataclass(slots=True)
class ViewCall:
    request: Any  # DRF's request on a DRF view.
    view: Any  # The instance of a class view, or None.
    name: str
    kwargs: dict[str, Any]
    args: tuple[Any, ...] = field(default=(), init=False)  # The positional arguments after the request.

    @property
    def http_request(self) -> HttpRequest:
        return django_request(self.request)

    @property
    def is_drf(self) -> bool:
        return self.request is not self.http_request

    @property
    def inside(self) -> set[Hashable]:
        """The keys of the layers that the request has entered, so that a nested view can skip them."""
        noted: set[Hashable] = vars(self.http_request).setdefault("_seawall_inside", set())
        return noted

    @property
    def ninja_caller(self) -> Any:
        """What ninja's authentication returned, unless that is the request's user."""
        auth = getattr(self.request, "auth", None) if ninja.operation(self.http_request) else None
        return None if auth is None or auth == getattr(self.request, "user", None) else auth

    def compute(self, proceed: "Proceed") -> HttpResponseBase:
        """Run a cached view. Its automatic concurrency limit applies only now, so that no hit meets it."""
        around = vars(self.http_request).get(AROUND_MISS)
        if around is None or AROUND_MISS in self.inside:  # A nested view would wait for its own request.
            return proceed()
        self.inside.add(AROUND_MISS)
        try:
            return cast(HttpResponseBase, around(lambda: self.render(proceed())))
        finally:
            self.inside.remove(AROUND_MISS)

    def render(self, response: Any) -> HttpResponseBase:
        """The response with its body made, which Django and DRF would otherwise do later."""
        if ninja.operation(self.http_request):
            response = ninja.to_response(self.http_request, response, self.kwargs)
        if self.is_drf and self.view is not None and not getattr(response, "is_rendered", False):
            response = self.view.finalize_response(self.request, response)
        if callable(getattr(response, "render", None)):
            response = response.render()
        return cast(HttpResponseBase, response)


Proceed = Callable[[], HttpResponseBase]


class Layer:
    """Subclasses write `run`, which is always sync. Calling a layer decorates a view with it."""

    depth: ClassVar[Depth]
    decorator: ClassVar[str]
    # Whether several layers of this kind can apply to one view. If not, the one nearest the handler wins.
    stacks: ClassVar[bool] = False
    needs_user = True

    def run(self, call: ViewCall, proceed: Proceed) -> HttpResponseBase:
        return proceed()

    def __call__(self, view: ViewT) -> ViewT:
        if isinstance(view, type):
            return cast(ViewT, _on_class(view, self))
        if not callable(view):
            raise TypeError(f"@{self.decorator} decorates a view, not a {type(view).__name__}.")
        if view_class(view) and (rebuilt := _rebuild(view, self)):
            return cast(ViewT, rebuilt)
        if self.needs_user and hasattr(view, "cls") and hasattr(view, "initkwargs"):
            raise ImproperlyConfigured(
                f"@{self.decorator} must run after DRF's authentication, but another decorator stands "
                f"between it and {view.cls.__name__}. Put it next to @api_view, or on the class."
            )
        if getattr(view, "__name__", "") == "dispatch":
            return cast(ViewT, _on_dispatch(view, self))
        if ninja.is_registered(view):
            raise ImproperlyConfigured(f"Put @{self.decorator} below ninja's decorator, such as @api.get.")
        ninja.note_operation_of(layered := _on_handler(view, (self,)))
        return cast(ViewT, layered)


class _Layered(NamedTuple):
    wrapper: Any  # `functools.wraps` copies this record onto other decorators' wrappers too.
    inner: Callable[..., Any]
    layers: tuple[Layer, ...]


def layers_of(view: Any) -> Iterator[Layer]:
    """The layers written on a function, a method or a class, for checks and audits."""
    if isinstance(view, Layer):
        yield view
        return
    if isinstance(view, type):
        yield from getattr(view, "_seawall_class_layers", ())
        return
    seen: list[Layer] = []
    for wrapped in _chain(getattr(view, "__func__", view)):
        record = getattr(wrapped, "_seawall_layered", None)
        seen += [layer for layer in (record.layers if record else ()) if layer not in seen]
    yield from seen


def _on_class(cls: Any, layer: Layer) -> Any:
    if not issubclass(cls, View):
        raise TypeError(f"@{layer.decorator} decorates a view, and {cls.__name__} is not a View.")
    own = cls.__dict__.get("dispatch")

    @functools.wraps(cls.dispatch)
    def dispatch(self: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
        _on_instance(self, request, layer)
        inherited: Any = super(cls, self)
        return (own.__get__(self) if own else inherited.dispatch)(request, *args, **kwargs)

    cls._seawall_class_layers = (*layers_of(cls), layer)
    cls.dispatch = dispatch
    return cls


def _on_dispatch(dispatch: Any, layer: Layer) -> Any:
    """For a decorator on `dispatch`, directly or through `method_decorator`, which binds it first."""

    def attach(args: tuple[Any, ...]) -> None:
        view, request = args[:2] if isinstance(args[0], View) else (_bound_to(dispatch), args[0])
        if not isinstance(view, View):
            raise ImproperlyConfigured(f"Put @{layer.decorator} on the class, not on its dispatch method.")
        _on_instance(view, request, layer)

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        attach(args)
        return dispatch(*args, **kwargs)

    async def async_wrapper(*args: Any, **kwargs: Any) -> Any:
        return await wrapper(*args, **kwargs)

    chosen: Any = functools.wraps(dispatch)(async_wrapper if iscoroutinefunction(dispatch) else wrapper)
    chosen._seawall_layered = _Layered(None, dispatch, (layer,))
    return chosen


def _on_instance(view: Any, request: Any, layer: Layer) -> None:
    name = request.method.lower()
    if name in view.http_method_names and (handler := getattr(view, name, None)):
        setattr(view, name, _on_handler(handler, (layer,), view))


def _rebuild(view: Any, layer: Layer) -> Any:
    """Call `as_view()` again, on a subclass that has the layer.

    Return None if other decorators have wrapped the view, because rebuilding it would lose them.
    """
    cls = view_class(view)
    actions = [view.actions] if getattr(view, "actions", None) else []
    options = init_kwargs(view)
    if _codes(view) != _codes(cls.as_view(*actions, **options)):
        return None
    names = {"__module__": cls.__module__, "__qualname__": cls.__qualname__, "__doc__": cls.__doc__}
    rebuilt = _on_class(type(cls)(cls.__name__, (cls,), names), layer).as_view(*actions, **options)
    rebuilt.__dict__.update({name: value for name, value in vars(view).items() if name not in vars(rebuilt)})
    rebuilt.__name__ = view.__name__
    return rebuilt


def _on_handler(handler: Any, layers: tuple[Layer, ...], view: Any = None) -> Any:
    record = getattr(handler, "_seawall_layered", None)
    inner = handler
    if record is not None and record.wrapper is getattr(handler, "__func__", handler):
        inner = record.inner.__get__(handler.__self__) if hasattr(handler, "__func__") else record.inner
        layers += record.layers
    # A class's layers are applied to a new instance for each request, so the plan for a method is cached.
    function = getattr(inner, "__func__", None)
    ordered, is_async = _plan(inner, layers) if function is None else _kept_plan(function, layers)

    def through(target: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        call = _describe(handler, view, args, kwargs)
        proceed: Proceed = functools.partial(target, *args, **kwargs)
        for layer in reversed(ordered):
            proceed = functools.partial(layer.run, call, proceed)
        return proceed()

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return through(inner, args, kwargs)

    async def stoppable(*args: Any, **kwargs: Any) -> Any:
        return await interruptible(inner(*args, **kwargs))

    async def async_wrapper(*args: Any, **kwargs: Any) -> Any:
        with held_back():  # Only `stoppable` is interrupted, or a finished response could be lost here.
            async with ThreadSensitiveContext():
                return await sync_to_async(through)(async_to_sync(stoppable), args, kwargs)

    chosen: Any = functools.wraps(handler)(async_wrapper if is_async else wrapper)
    chosen._seawall_layered = _Layered(chosen, inner, ordered)
    return chosen


def _plan(handler: Any, layers: tuple[Layer, ...]) -> tuple[tuple[Layer, ...], bool]:
    """The layers to run around `handler`, outermost first, and whether it is async."""
    present = {layer.depth for layer in layers_of(handler) if not layer.stacks}
    nearest = {layer.depth: layer for layer in layers if layer.depth not in present}
    wanted = (layer for layer in layers if layer.stacks or layer is nearest.get(layer.depth))
    return tuple(sorted(wanted, key=lambda layer: layer.depth)), iscoroutinefunction(handler)


_kept_plan = functools.lru_cache(4096)(_plan)


def _describe(handler: Any, view: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> ViewCall:
    is_method = bool(args) and not hasattr(args[0], "META")
    request = args[is_method] if len(args) > is_method else kwargs["request"]
    if view is None:
        view = args[0] if is_method else _bound_to(handler)
    if view is None and not isinstance(request, HttpRequest):  # A function under @api_view.
        view = request.parser_context.get("view")
    named = handler if view is None else type(view)
    name = f"{named.__module__}.{getattr(named, '__name__', type(named).__name__)}"
    call = ViewCall(request, view, name, {key: value for key, value in kwargs.items() if key != "request"})
    call.args = args[is_method + 1 :]
    return call


def _bound_to(handler: Any) -> Any:
    bound = (getattr(getattr(wrapped, "func", wrapped), "__self__", None) for wrapped in _chain(handler))
    return next((view for view in bound if isinstance(view, View)), None)


def view_class(view: Any) -> Any:
    return getattr(view, "cls", None) or getattr(view, "view_class", None)


def init_kwargs(view: Any) -> Any:
    return getattr(view, "initkwargs", None) or getattr(view, "view_initkwargs", {})


def _chain(function: Any) -> Iterator[Any]:
    for _ in range(100):
        if function is None:
            return
        yield function
        function = getattr(function, "__wrapped__", None)


def _codes(function: Any) -> list[Any]:
    return [getattr(wrapped, "__code__", wrapped) for wrapped in _chain(function)]
