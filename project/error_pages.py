"""Django's error handlers. API paths get problem documents, and other paths get Django's HTML pages."""

from django.http import HttpRequest, HttpResponse
from django.views import defaults

from seawall.problems import problem

API_PREFIXES = ("/api/", "/relay/")


def bad_request(request: HttpRequest, exception: Exception) -> HttpResponse:
    if request.path_info.startswith(API_PREFIXES):
        return problem(400, "bad_request", "The request was refused. The server's log says why.")
    return defaults.bad_request(request, exception)


def forbidden(request: HttpRequest, exception: Exception) -> HttpResponse:
    if request.path_info.startswith(API_PREFIXES):
        return problem(403, "permission_denied", "You may not do this.")
    return defaults.permission_denied(request, exception)


def not_found(request: HttpRequest, exception: Exception) -> HttpResponse:
    if request.path_info.startswith(API_PREFIXES):
        return problem(404, "not_found", "There is nothing at this path.")
    return defaults.page_not_found(request, exception)


def server_error(request: HttpRequest) -> HttpResponse:
    if request.path_info.startswith(API_PREFIXES):
        return problem(500, "server_error", "The server failed. Its log says why.")
    return defaults.server_error(request)
