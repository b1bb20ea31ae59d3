"""The OpenAPI schema and its viewer."""

from typing import Any

from django.contrib.auth.views import redirect_to_login
from drf_spectacular.generators import SchemaGenerator
from drf_spectacular.views import SpectacularSwaggerView
from rest_framework.exceptions import NotAuthenticated
from rest_framework.request import Request
from rest_framework.response import Response

from seawall.interfaces.api import IsOperator, OperatorView, exception_handler
from seawall.interfaces.api.authentication import AcceptsTokens


class SchemaView(OperatorView):
    def get(self, request: Request) -> Response:
        return Response(SchemaGenerator().get_schema(public=True))  # type: ignore[no-untyped-call]


class Viewer(AcceptsTokens, SpectacularSwaggerView):
    permission_classes = [IsOperator]
    url_name = "seawall_openapi:schema"
    title = "Seawall API"

    def get_exception_handler(self) -> Any:
        return exception_handler

    def handle_exception(self, exc: Exception) -> Any:
        # The viewer is a web page, so it always redirects to the login.
        if isinstance(exc, NotAuthenticated):
            return redirect_to_login(self.request.path, "admin:login")
        return super().handle_exception(exc)
