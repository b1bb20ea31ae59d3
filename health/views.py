"""The probes as ordinary views, for a server that does not use Seawall's ASGI or WSGI application."""

from django.contrib.auth.decorators import login_not_required
from django.db import connections, transaction
from django.http import HttpRequest, HttpResponse
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_http_methods

from health import probes
from seawall.internals.django import mark_logged
from seawall.lifecycle.health import note_probe


@csrf_exempt
@login_not_required
@require_http_methods(["GET", "HEAD", "OPTIONS"])
def probe(request: HttpRequest, name: str) -> HttpResponse:
    note_probe()
    result = probes.ask(name).result()
    headers = {header.decode(): value.decode() for header, value in result.headers}
    response = HttpResponse(result.body, status=result.status, headers=headers)
    mark_logged(response)  # The change of status has been logged already.
    return response


# With ATOMIC_REQUESTS, even the liveness probe would fail with the database.
for alias in connections:
    transaction.non_atomic_requests(alias)(probe)
