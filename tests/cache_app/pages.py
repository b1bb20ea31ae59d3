"""Views of every kind for the output cache's tests. Each response says how many have been computed."""

import itertools
import threading

from django.contrib import messages
from django.contrib.auth.decorators import login_required
from django.contrib.auth.mixins import UserPassesTestMixin
from django.http import HttpResponse, StreamingHttpResponse
from django.middleware.csrf import get_token
from django.template import engines
from django.template.response import TemplateResponse
from django.urls import path
from django.utils import translation
from django.utils.decorators import method_decorator
from django.views import View
from django.views.decorators.cache import cache_control, never_cache
from django.views.decorators.vary import vary_on_headers
from rest_framework import authentication, permissions, throttling, viewsets
from rest_framework.decorators import api_view, permission_classes
from rest_framework.renderers import BaseRenderer, JSONRenderer
from rest_framework.response import Response
from rest_framework.views import APIView

from cache_app import output_cache


class State:
    def reset(self):
        self.numbers = itertools.count(1)
        self.computed = 0
        self.gate = threading.Event()
        self.gate.set()
        self.allowed = self.unthrottled = True


state = State()


def compute(extra=""):
    state.computed = number = next(state.numbers)
    assert state.gate.wait(20)
    return f"{number} {extra}".strip()


def page(extra="", **options):
    return HttpResponse(compute(extra), **options)


class Allowed(permissions.BasePermission):
    def has_permission(self, request, view):
        return state.allowed


class Unthrottled(throttling.BaseThrottle):
    def allow_request(self, request, view):
        return state.unthrottled


class ByBadge(authentication.BaseAuthentication):
    """Authenticates by a header that nobody has listed as a credential."""

    def authenticate(self, request):
        from django.contrib.auth.models import User

        badge = request.headers.get("X-Badge")
        return (User(pk=int(badge), username=f"user{badge}"), None) if badge else None


class Plain(BaseRenderer):
    media_type, format = "text/plain", "txt"

    def render(self, data, *args, **kwargs):
        return f"plain {data}"


class Api(APIView):
    authentication_classes = [ByBadge, authentication.SessionAuthentication]
    permission_classes = [Allowed]
    throttle_classes = [Unthrottled]
    renderer_classes = [JSONRenderer, Plain]

    def get(self, request):
        return Response(compute(request.user.username))


class Page(View):
    def get(self, request):
        return page()

    def post(self, request):
        return page()


class AsyncPage(View):
    async def get(self, request):
        return page()


async def async_page(request):
    return page()


@output_cache
class OnClass(Api):
    pass


class OnMethod(Api):
    @output_cache(ttl="1m")
    def get(self, request):
        return Response(compute(request.user.username))


@method_decorator(output_cache(), name="dispatch")
class OnDispatch(Api):
    pass


@method_decorator(output_cache(), name="get")
class ThroughMethodDecorator(Api):
    pass


@output_cache
class Set(viewsets.ViewSetMixin, Api):
    get = None

    def list(self, request):
        return Response(compute(request.user.username))


def function(request):
    return Response(compute(request.user.username))


def as_api(view):
    for name in ("authentication_classes", "throttle_classes", "renderer_classes"):
        setattr(view, name, getattr(Api, name))
    return api_view(["GET"])(permission_classes([Allowed])(view))


@output_cache
class Guarded(UserPassesTestMixin, Page):
    raise_exception = True

    def test_func(self):
        return state.allowed


def with_cookie(request):
    response = page()
    response.set_cookie("seen", "1")
    return response


def template(source):
    def view(request):
        return TemplateResponse(request, engines["django"].from_string(source), {"number": compute()})

    return view


DRF_KINDS = {
    "class": OnClass.as_view(),
    "method": OnMethod.as_view(),
    "dispatch": OnDispatch.as_view(),
    "method-decorator": ThroughMethodDecorator.as_view(),
    "viewset": Set.as_view({"get": "list"}),
    "as-view": output_cache(Api.as_view()),
    "above-api-view": output_cache(as_api(lambda request: function(request))),
    "below-api-view": as_api(output_cache(function)),
}
DJANGO_KINDS = {
    "function": output_cache(lambda request: page()),
    "async-function": output_cache(async_page),
    "view": output_cache(Page.as_view()),
    "async-view": output_cache(AsyncPage.as_view()),
    "template": output_cache(template("{{ number }}{{ user.username }}")),
}
UNSTORABLE = {
    "cookie": with_cookie,
    "csrf": lambda request: page(get_token(request)),
    "csrf-template": template("{{ number }} {% csrf_token %}"),
    "session": lambda request: page(request.session.clear() or ""),
    "message": lambda request: messages.info(request, "saved") or page(),
    "never-cache": never_cache(lambda request: page()),
    "private": cache_control(private=True)(lambda request: page()),
    "vary-star": lambda request: page(headers={"Vary": "*"}),
    "all-headers": lambda request: page(len(dict(request.headers))),
    "streaming": lambda request: StreamingHttpResponse([compute()]),
    "oversize": lambda request: page("x" * 2000),
    "error": lambda request: page(status=404),
    "inner-drf": lambda request: Api.as_view()(request),
}
INPUTS = {
    "vary": vary_on_headers("X-Tenant")(lambda request: page()),
    "header": lambda request: page(request.headers.get("X-Tenant")),
    "meta": lambda request: page(request.META.get("HTTP_X_TENANT")),
    "cookie": lambda request: page(request.COOKIES.get("tenant")),
    "address": lambda request: page(request.META["REMOTE_ADDR"]),
}


@output_cache(ttl=30, vary_by_query=["city"], tags=["forecast"])
def forecast(request):
    return page(request.GET["city"])


def named(request):
    return page(request.user.username)


def headless(request):
    return HttpResponse() if request.method == "HEAD" else page()


urlpatterns = [
    *(path(f"kind/{name}", view) for name, view in (DRF_KINDS | DJANGO_KINDS).items()),
    *(path(f"unstorable/{name}", output_cache(max_size="1KB")(view)) for name, view in UNSTORABLE.items()),
    *(path(f"input/{name}", output_cache(view)) for name, view in INPUTS.items()),
    path("forecast", forecast),
    path("shared", output_cache(named)),
    path("mine", output_cache(per_user=True, cache_control="public, max-age=5")(named)),
    path("mine/api", output_cache(per_user=True)(Api.as_view())),
    path("members", output_cache(login_required(named, login_url="/login"))),
    path("guarded", Guarded.as_view()),
    path("headless", output_cache(headless)),
    path("language", output_cache(lambda request: page(translation.get_language()))),
    path("item/<int:pk>", output_cache(tags=["item:{pk}"])(lambda request, pk: page())),
]
