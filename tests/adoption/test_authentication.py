"""Seawall's tokens in a site that has authentication classes of its own."""

from base64 import b64encode

import pytest
from django.contrib.auth.models import User
from knox.models import AuthToken
from rest_framework.permissions import IsAuthenticated
from rest_framework.response import Response
from rest_framework.settings import api_settings
from rest_framework.views import APIView
from rest_framework_simplejwt.tokens import AccessToken

from dashboard import tokens
from dashboard.authentication import BearerAuthentication
from outbound.testing import Reply, Upstream

pytestmark = pytest.mark.django_db

OURS = "dashboard.authentication.BearerAuthentication"
JWT = "rest_framework_simplejwt.authentication.JWTAuthentication"
KNOX = "knox.auth.TokenAuthentication"
BASIC = "rest_framework.authentication.BasicAuthentication"


class OwnView(APIView):
    permission_classes = [IsAuthenticated]

    def get(self, request):
        return Response()


class NobodyToday(BearerAuthentication):
    def authenticate(self, request):
        return None


@pytest.fixture
def site_lists(settings, monkeypatch):
    def site_lists(*classes):
        settings.REST_FRAMEWORK = {"DEFAULT_AUTHENTICATION_CLASSES": classes} if classes else {}
        # DRF reads the setting once, as it defines the class.
        monkeypatch.setattr(APIView, "authentication_classes", api_settings.DEFAULT_AUTHENTICATION_CLASSES)

    return site_lists


@pytest.fixture
def token():
    return tokens.create("ops", actor="test", operator=True)


def sent(token, scheme="Bearer"):
    return {"headers": {"Authorization": f"{scheme} {token}"}}


def own_view(rf, *credentials):
    return OwnView.as_view()(rf.get("/", **sent(*credentials))).status_code


@pytest.mark.parametrize("classes", [[JWT], [JWT, OURS], [OURS, JWT]])
def test_seawalls_views_take_its_tokens_and_simplejwts(site_lists, classes, token, client, settings, rf):
    site_lists(*classes)
    jwt = AccessToken.for_user(User.objects.get())

    with Upstream() as shop:
        shop.script("*", Reply(200))
        settings.SEAWALL = {"upstreams": {"shop": {"url": shop.url, "relay": {"callers": ["ops"]}}}}
        for path in ["/api/v1/jobs/", "/api/v1/deliveries/", "/metrics", "/relay/shop/stock"]:
            assert [client.get(path, **sent(each)).status_code for each in (token, jwt)] == [200, 200]
            refused = client.get(path, **sent("0" * 64))
            assert (refused.status_code, refused.json()["code"]) == (401, "authentication_failed")
            assert "ErrorDetail" not in refused.text
        assert not any("Authorization" in call.headers for call in shop.calls())
    assert client.get("/api/docs/", **sent(token)).status_code == 200
    assert own_view(rf, jwt) == 200
    assert own_view(rf, token) == (200 if classes[0] == OURS else 401)


def test_a_site_that_uses_knox_does_not_accept_seawalls_tokens(site_lists, token, client, rf):
    site_lists(KNOX)
    _, own = AuthToken.objects.create(user=User.objects.get())

    assert [own_view(rf, each, "Token") for each in (own, token)] == [200, 401]
    assert client.get("/api/v1/jobs/", **sent(token)).status_code == 200
    assert "revoked" in client.get("/api/v1/jobs/", **sent("0" * 64)).json()["detail"]


@pytest.mark.parametrize(("classes", "status"), [([], 401), ([BASIC], 200)])
def test_a_password_is_accepted_only_if_the_site_asks_for_that(
    site_lists, classes, status, client, admin_user
):
    site_lists(*classes)

    assert (
        client.get("/api/v1/jobs/", **sent(b64encode(b"admin:password").decode(), "Basic")).status_code
        == status
    )


def test_a_sites_subclass_decides_on_tokens(site_lists, token, client):
    site_lists(f"{__name__}.NobodyToday")

    assert client.get("/api/v1/jobs/", **sent(token)).status_code == 401
