"""`Authorization: Bearer <token>`, checked against django-rest-knox's hashed tokens."""

import re
from itertools import dropwhile
from typing import Any

from drf_spectacular.extensions import OpenApiAuthenticationExtension
from knox.crypto import hash_token
from rest_framework.authentication import BaseAuthentication
from rest_framework.exceptions import AuthenticationFailed, PermissionDenied
from rest_framework.request import Request

from dashboard.token_cache import token_cache
from seawall.identities import BAD_TOKEN, Identity

_TOKEN = re.compile(r"[!-~]{1,200}")


class BearerAuthentication(BaseAuthentication):
    def authenticate(self, request: Request) -> tuple[Any, Any] | None:
        secret = _secret_in(request.META.get("HTTP_AUTHORIZATION", ""))
        if secret is None:
            return None
        cached, refusal = None, "Send the header as `Authorization: Bearer <token>`."
        if _TOKEN.fullmatch(secret):
            tokens, digest = token_cache(), hash_token(secret)
            cached, refusal = tokens.get(digest) or tokens.load(digest), BAD_TOKEN
        if cached is None:
            if self._is_followed_by_another_scheme(request):
                return None
            raise AuthenticationFailed(refusal)
        view = getattr(request, "parser_context", {}).get("view")  # Middleware may pass Django's request.
        if cached.token.metrics_only and not getattr(view, "accepts_metrics_tokens", False):
            raise PermissionDenied("This token can only read metrics.")
        return cached.credentials()

    def _is_followed_by_another_scheme(self, request: Request) -> bool:
        """Whether a later class may know this bearer token. None of DRF's own classes reads one."""
        later = list(dropwhile(lambda each: each is not self, getattr(request, "authenticators", ())))[1:]
        return any(type(each).__module__ != BaseAuthentication.__module__ for each in later)

    def authenticate_header(self, request: Request) -> str:
        return "Bearer"


class BearerScheme(OpenApiAuthenticationExtension):  # type: ignore[no-untyped-call]
    """Describes bearer tokens in the OpenAPI schema. Defining the class registers it."""

    target_class = BearerAuthentication
    name = "token"

    def get_security_definition(self, auto_schema: Any) -> dict[str, Any]:
        return {"type": "http", "scheme": "bearer"}


def recognise(authorization: str) -> Identity | None:
    # Use the cache only if it exists, because creating it would wait for Redis.
    tokens, secret = token_cache.value, _secret_in(authorization)
    if tokens is None or not secret or not _TOKEN.fullmatch(secret):
        return None
    cached = tokens.get(hash_token(secret))
    return cached.identity if cached and not cached.token.metrics_only else None


def _secret_in(header: str) -> str | None:
    """Return the token in an Authorization header, or None if the scheme is not Bearer."""
    scheme, _, rest = header.replace("\t", " ").strip(" ").partition(" ")
    return rest.lstrip(" ") if scheme.lower() == "bearer" else None
