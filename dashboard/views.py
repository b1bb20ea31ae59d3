from typing import Any

from django.http import HttpResponse
from django.utils.cache import add_never_cache_headers
from prometheus_client import generate_latest
from rest_framework.request import Request
from rest_framework.views import APIView

from dashboard.metrics import SiteCollector
from dashboard.models import Token
from seawall.interfaces.api import IsOperator, ProblemView


class MayReadMetrics(IsOperator):
    message = "This needs a token from `seawall token create NAME --metrics`, or an operator."

    def has_permission(self, request: Request, view: APIView) -> bool:
        token: object = request.auth
        return (isinstance(token, Token) and token.metrics_only) or super().has_permission(request, view)


class Metrics(ProblemView):
    permission_classes = [MayReadMetrics]
    accepts_metrics_tokens = True
    schema = None

    def perform_content_negotiation(self, request: Request, force: bool = False) -> Any:
        return super().perform_content_negotiation(request, force=True)  # Scrapers do not ask for JSON.

    def get(self, request: Request) -> HttpResponse:
        response = HttpResponse(generate_latest(SiteCollector()), "text/plain; version=0.0.4; charset=utf-8")
        add_never_cache_headers(response)
        return response
