from django.http import HttpRequest, HttpResponse

from seawall.formatting import excerpt


def response(request: HttpRequest, body: bytes | memoryview, name: str) -> HttpResponse:
    """A whole body, as text or as a download. A stranger wrote it, so the browser must not run it."""
    headers = {"X-Content-Type-Options": "nosniff", "Content-Security-Policy": "sandbox"}
    if "download" not in request.GET:
        return HttpResponse(excerpt(body, len(body)), "text/plain; charset=utf-8", headers=headers)
    headers["Content-Disposition"] = f'attachment; filename="{name}.bin"'
    return HttpResponse(bytes(body), "application/octet-stream", headers=headers)
