import pytest
from django.core.checks import run_checks

from relay.config.schema import RelayConfig
from seawall.config.validation import validate
from seawall.errors import ConfigError


def test_callers_and_headers_are_read_as_people_type_them():
    config = validate(
        RelayConfig, {"callers": [" ana", "Group: mobile"], "request_headers": ["X-Shop"]}, "it"
    )

    assert [caller.name for caller in config.callers] == ["ana", "group:mobile"]
    assert config.request_headers == ("x-shop",)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"callers": ["ana, ben"]}, "callers.0: write one user name"),
        ({"callers": ["*"]}, "callers.0: write one user name"),
        ({"callers": ["group:"]}, "callers.0: write one user name"),
        ({"request_headers": ["COOKIE"]}, "request_headers.0: cookie holds credentials"),
        ({"response_headers": ["Set-Cookie"]}, "response_headers.0: set-cookie holds credentials"),
        (
            {"callers": [{"name": "ana", "methods": ["TRACE"]}]},
            "callers.0.methods.0: the relay's methods are",
        ),
        ({"callers": [{"name": "ana", "path": ["/a"]}]}, "callers.0.path: unknown key; did you mean paths"),
        ({"callers": [{"name": "ana", "paths": ["a"]}]}, "callers.0.paths.0: .* it starts with /"),
        ({"paths": {"/**/a": {}}}, "only the last may be"),
        ({"paths": {"/a/*.json": {}}}, "a whole segment is"),
        ({"paths": {"/{a}/{a}": {}}}, "a name of its own"),
        ({"paths": {"/a": {"ttl": 1}}}, "paths./a.ttl: unknown key"),
        ({"paths": {"/{id}": {"tags": ["a:{sku}"]}}}, "a:{sku} has {sku}, which /{id} does not have"),
        ({"paths": {"/{id}": {"order_key": "a:{sku}"}}}, "a:{sku} has {sku}, which /{id} does not have"),
        ({"paths": {"/{id}": {"order_key": " "}}}, "order_key: write a key"),
        ({"delivery": {"notify": {"upstream": "a", "on": ["lost"]}}}, "a delivery ends as one of"),
        ({"delivery": {"notify": {"upstream": "a", "path": "/a/../b"}}}, "notify.path: write a plain path"),
        (
            {"delivery": {"notify": {"upstream": "a", "path": "https://a/b"}}},
            "notify.path: write a plain path",
        ),
        ({"rate": 10}, "rate: 10 is not a rate"),
        (
            {"delivery": {"signing_secrets": ["hunter2"]}},
            "signing_secrets.0: a signing secret is whsec_ (?!.*hunter)",
        ),
        ({"delivery": {"retry_statuses": [200]}}, "delivery.retry_statuses: list only statuses from 400"),
    ],
)
def test_a_setting_that_cannot_work_is_named(values, message):
    with pytest.raises(ConfigError, match=message):
        validate(RelayConfig, values, "it")


@pytest.mark.parametrize(
    ("options", "codes"),
    [
        ({}, []),
        ({"attempt_timeout": 30}, ["W001"]),
        ({"max_queue": 5}, ["W001"]),
        ({"attempt_timeout": False, "total_timeout": False}, ["W001"]),
        ({"attempt_timeout": 30, "delivery": {"at_least_once": True}}, []),
        ({"attempt_timeout": 30, "honours_idempotency_key": True}, []),
        ({"attempt_timeout": 30, "relay": {"callers": [{"name": "ana", "methods": ["GET", "PUT"]}]}}, []),
    ],
)
def test_a_check_warns_if_a_worker_could_be_killed_during_a_payment(configure, options, codes):
    configure(**options)

    found = [each.id for each in run_checks(databases=[]) if each.id.startswith("seawall_relay.")]

    assert found == [f"seawall_relay.{code}" for code in codes]
