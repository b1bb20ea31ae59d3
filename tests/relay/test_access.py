from contextlib import suppress

import pytest

from outbound.testing import Reply
from relay.admission.access import access_of
from relay.admission.throttle import Throttle
from relay.errors import TooManyRequests
from relay.models import Delivery
from seawall.identities import Identity
from tests.relay.conftest import Caller
from tests.support.waiting import eventually

pytestmark = pytest.mark.usefixtures("ana")


@pytest.mark.parametrize("method", ["GET", "POST"])
@pytest.mark.parametrize("header", ["", "Bearer wrong", "Bearer \xff"])
def test_no_valid_token_gets_401_whatever_it_accepts(client, method, header):
    response = client.generic(method, "/relay/shop/a", HTTP_AUTHORIZATION=header, HTTP_ACCEPT="image/png")

    assert (response.status_code, response["WWW-Authenticate"]) == (401, "Bearer")
    assert response["Content-Type"] == "application/problem+json"


def test_an_admin_session_cannot_call_the_relay(admin_client, configure, upstream):
    configure({"callers": ["admin"]})

    assert admin_client.get("/relay/shop/a").status_code == 401
    assert admin_client.post("/relay/shop/a").status_code == 401
    assert upstream.calls("/v1/a") == []


def test_anothers_upstream_looks_like_one_that_does_not_exist():
    ben = Caller("ben", operator=True)

    responses = [ben.get(f"/relay/{name}/a") for name in ["shop", "internal", "nowhere"]] + [ben.send()]

    assert len({(each.status_code, each.content) for each in responses}) == 1
    assert responses[0].status_code == 404
    assert not Delivery.objects.exists()


def test_a_group_admits_its_members_and_not_a_user_of_its_name(upstream):
    upstream.script("/v1/a", Reply(200))

    assert Caller("ben", groups=["mobile"]).get("/relay/shop/a").status_code == 200
    assert Caller("mobile").get("/relay/shop/a").status_code == 404


@pytest.mark.parametrize("path", ["/../admin", "/%2e%2e/admin", "//other.test/", "%2F..%2Fadmin", "%2Fa"])
def test_a_path_out_of_the_base_is_refused_for_reads_and_writes(ana, path):
    assert ana.get(f"/relay/shop{path}").json()["code"] == "bad_path"
    assert ana.send(f"/relay/shop{path}").json()["code"] == "bad_path"
    assert not Delivery.objects.exists()


def test_a_caller_sees_its_own_deliveries_and_an_operator_sees_all(ana, client):
    ben, operator = Caller("ben", groups=["mobile"]), Caller("olga", operator=True)
    hers, his = ana.send(), ben.send()

    def listed(caller, query=""):
        return [row["id"] for row in caller.get(f"/api/v1/deliveries/{query}").json()["results"]]

    assert listed(ana) == [hers.json()["id"]]
    assert listed(operator) == [his.json()["id"], hers.json()["id"]]
    assert listed(operator, "?state=failed") == []
    assert listed(ana, "?state=Pending") == [hers.json()["id"]]
    assert operator.get("/api/v1/deliveries/?state=odd").status_code == 400
    statuses = [each.get(hers["Location"]).status_code for each in (ana, operator, ben, client)]
    assert statuses == [200, 200, 404, 401]
    assert ben.get(hers["Location"] + "response/").json()["code"] == "not_found"


REPORTS = {"name": "ana", "methods": [" get"], "paths": ["/orders/*/status", "/reports/**"]}
ORDERING = {"name": "group:mobile", "methods": ["POST"], "paths": ["/orders"]}


def test_a_caller_has_the_methods_and_paths_of_its_entries_and_no_mix_of_them(configure, upstream):
    configure({"callers": [REPORTS, ORDERING]})
    upstream.script("*", Reply(200))
    ana = Caller("ana", groups=["mobile"])
    expected = {
        "GET /orders/7/status?a=/b": 200,
        "HEAD /orders/7/status/": 200,
        "GET /reports": 200,
        "GET /r%65ports/a%2Fb/c": 200,
        "POST /orders": 202,
        "GET /orders": 403,
        "POST /reports": 403,
        "DELETE /orders": 403,
        "GET /reportsx": 403,
        "GET /Reports": 403,
        "GET /orders/7/status/more": 403,
        "GET /orders//status": 403,
    }
    # Some server would read each of these as another number of segments.
    expected |= {
        f"GET /orders/{odd}/status": 403 for odd in ["7%2Fa", "7%252Fa", "7%5Ca", "7%3F", ";a", "%20"]
    }

    def status(request):
        method, path = request.split()
        return ana.generic(method, f"/relay/shop{path}").status_code

    assert {request: status(request) for request in expected} == expected
    assert (len(upstream.calls()), Delivery.objects.count()) == (4, 1)


@pytest.mark.parametrize("with_redis", [True, False])
def test_each_caller_has_a_request_rate_that_covers_reads_and_writes(request, ana, configure, with_redis):
    if with_redis:
        request.getfixturevalue("redis")
    configure({"rate": "2 per hour", "callers": ["ana", {"name": "ben", "rate": "3/h"}]})
    ben = Caller("ben")

    hers = [ana.get("/relay/shop/a"), ana.send(), ana.send(), ana.get("/relay/shop/a")]

    assert [each.status_code for each in hers] == [404, 202, 429, 429]
    assert hers[2].json()["code"] == "rate_limited"
    assert 3000 < int(hers[2]["Retry-After"]) <= 3700
    assert [ben.send().status_code for _ in range(4)] == [202, 202, 202, 429]


@pytest.mark.parametrize(("rate", "count"), [("7/h", 7), ("1000/h", 1000)])
def test_processes_share_a_rate_whether_they_take_permits_singly_or_in_batches(redis, configure, rate, count):
    configure({"rate": rate})
    access, admitted = access_of(Identity(1, "ana", frozenset(), False), "shop"), 0

    for process in [Throttle(), Throttle(), Throttle()] * (count // 2):
        with suppress(TooManyRequests):
            process.admit(access)
            admitted += 1

    assert admitted == count


def test_a_caller_is_admitted_again_when_the_period_has_passed(redis, ana, configure):
    configure({"rate": "1/200ms"})

    eventually(lambda: [ana.send().status_code, ana.send().status_code] == [202, 429])
    eventually(lambda: ana.send().status_code == 202)
