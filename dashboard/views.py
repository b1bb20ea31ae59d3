from typing import Any

from django.http import HttpResponse
from django.utils.cache import add_never_cache_headers
from prometheus_client import generate_latest
from rest_framework.request import Request

from dashboard.metrics import SiteCollector
from seawall.interfaces.api import OperatorView


class Metrics(OperatorView):
    schema = None

    def perform_content_negotiation(self, request: Request, force: bool = False) -> Any:
        return super().perform_content_negotiation(request, force=True)  # Scrapers do not ask for JSON.

    def get(self, request: Request) -> HttpResponse:
        response = HttpResponse(generate_latest(SiteCollector()), "text/plain; version=0.0.4; charset=utf-8")
        add_never_cache_headers(response)
        return response
