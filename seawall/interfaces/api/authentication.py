"""Seawall's views accept its tokens beside the site's authentication classes, without a setting."""

from typing import Any, NoReturn

from django.conf import settings
from rest_framework.authentication import BaseAuthentication, BasicAuthentication
from rest_framework.exceptions import AuthenticationFailed
from rest_framework.request import Request
from rest_framework.views import APIView

from seawall import identities


class AcceptsTokens(APIView):
    def get_authenticators(self) -> list[BaseAuthentication]:
        """Tokens come first, because a class such as simplejwt's refuses every bearer token but its own."""
        listed, token_class = super().get_authenticators(), identities.token_class
        if token_class is None:
            return listed
        if "DEFAULT_AUTHENTICATION_CLASSES" not in getattr(settings, "REST_FRAMEWORK", {}):
            # DRF's default would let anyone guess an operator's password here, past the login's limit.
            listed = [each for each in listed if type(each) is not BasicAuthentication]
        # A site's subclass may refuse some tokens, so it takes the place of the plain class.
        for_tokens = [each for each in listed if isinstance(each, token_class)]
        return [*(for_tokens or [token_class()]), *(each for each in listed if each not in for_tokens)]

    def permission_denied(self, request: Request, message: Any = None, code: Any = None) -> NoReturn:
        sent_a_token = request.META.get("HTTP_AUTHORIZATION", "").lower().startswith("bearer ")
        if sent_a_token and not request.successful_authenticator:  # DRF would say that none was sent.
            raise AuthenticationFailed(identities.BAD_TOKEN)
        super().permission_denied(request, message, code)
