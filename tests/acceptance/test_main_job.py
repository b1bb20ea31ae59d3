"""The main job, as a newcomer meets it: `seawall up`, a seawall.toml, a token and HTTP."""

import base64
import http.client
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier, Event

import pytest
import requests

from outbound.testing import Reply


def all_at_once(callers, call):
    start = Barrier(callers)

    def run(_):
        start.wait(30)
        return call()

    with ThreadPoolExecutor(callers) as pool:
        return list(pool.map(run, range(callers)))


def test_a_read_carries_the_upstreams_secret_and_not_the_callers_and_is_then_cached(seawall):
    first, second = (seawall.get("/relay/httpbin/get?tag=b&tag=a") for _ in range(2))

    seen = first.json()
    assert seen["args"] == {"tag": ["b", "a"]}
    assert seen["headers"]["X-Api-Key"] == "key-of-httpbin"
    assert seawall.tokens["storefront"] not in first.text
    assert (first.headers["Cache-Status"], second.headers["Cache-Status"]) == (
        "seawall; fwd=miss",
        "seawall; hit",
    )
    assert second.content == first.content


@pytest.mark.parametrize("path", ["/image/png", "/status/418", "/encoding/utf8", "/status/204"])
def test_status_bytes_and_content_type_are_the_upstreams(seawall, httpbin_url, path):
    direct, relayed = requests.get(httpbin_url + path, timeout=30), seawall.get(f"/relay/httpbin{path}")

    assert (relayed.status_code, relayed.content) == (direct.status_code, direct.content)
    assert relayed.headers.get("Content-Type") == direct.headers.get("Content-Type")


def test_twenty_simultaneous_reads_of_a_cold_url_reach_the_upstream_once(seawall):
    seawall.scripted.script("/v1/cold%2Fone", Reply(200, body=b"the one answer", delay=1))

    responses = all_at_once(20, lambda: seawall.get("/relay/orders/cold%2Fone"))

    assert {(each.status_code, each.content) for each in responses} == {(200, b"the one answer")}
    assert len(seawall.scripted.calls("/v1/cold%2Fone")) == 1


def test_hits_in_front_of_django_keep_encoded_paths_apart(seawall):
    bodies = {"/a%2Fb": b"one segment", "/a/b": b"two"}
    for path, body in bodies.items():
        seawall.scripted.script(f"/v1{path}", Reply(200, body=body))

    def answered_in_front():
        reads = {path: seawall.get(f"/relay/orders{path}") for path in bodies}
        assert {path: read.content for path, read in reads.items()} == bodies
        return not any("X-Frame-Options" in read.headers for read in reads.values())  # Middleware adds it.

    seawall.up.wait_until(answered_in_front, timeout=10)


def test_a_hung_upstreams_reads_and_their_waiters_hold_up_no_other_request(seawall):
    release, paths = Event(), [f"/relay/orders/hung?{number % 4}" for number in range(40)]
    seawall.scripted.script("/v1/hung", lambda _: release.wait(30) and Reply(200))
    seawall.scripted.script("/v1/spare", Reply(200))
    seawall.get("/relay/orders/spare")

    with ThreadPoolExecutor(len(paths)) as pool:
        try:
            waiting = [pool.submit(seawall.get, path) for path in paths[:4]]
            seawall.up.wait_until(lambda: len(seawall.scripted.calls("/v1/hung")) == 4)
            waiting += [pool.submit(seawall.get, path) for path in paths[4:]]

            assert {seawall.get(f"/relay/orders/spare?{number}").status_code for number in range(40)} == {200}
            assert seawall.get("/relay/httpbin/uuid").status_code == 200
            assert seawall.get("/relay/orders/spare", headers={"Origin": "null"}).status_code == 200
        finally:
            release.set()

    assert {each.result().status_code for each in waiting} == {200}
    assert len(seawall.scripted.calls("/v1/hung")) == 4


def test_a_read_is_retried_by_the_session(seawall):
    seawall.scripted.script("/v1/shaky", Reply(503, headers={"Retry-After": "0"}), Reply(200, body=b"ok"))

    assert seawall.get("/relay/orders/shaky").content == b"ok"


def test_a_write_is_delivered_by_a_worker_byte_for_byte(seawall):
    body = bytes(range(256))

    accepted = seawall.call("POST", "/relay/httpbin/post", data=body, headers={"Content-Type": "image/x-odd"})

    assert accepted.json()["state"] == "pending"
    assert seawall.outcome(accepted)["state"] == "delivered"
    seen = seawall.get(accepted.headers["Location"] + "response/").json()
    assert base64.b64decode(seen["data"].partition(",")[2]) == body
    assert seen["headers"]["Idempotency-Key"] == accepted.json()["id"]
    assert seen["headers"]["Content-Type"] == "image/x-odd"


def test_an_upstream_that_honours_the_key_and_answers_503_503_200_ends_as_delivered(seawall):
    seawall.scripted.script("/v1/retried", Reply(503), Reply(503), Reply(200))

    delivery = seawall.outcome(seawall.call("POST", "/relay/orders/retried", json={"order": 7}))

    assert delivery["state"] == "delivered"
    assert [attempt["status"] for attempt in delivery["attempts"]] == [503, 503, 200]
    assert [call.headers["Idempotency-Key"] for call in seawall.scripted.calls("/v1/retried")] == [
        delivery["id"]
    ] * 3


def test_a_503_from_an_upstream_that_does_not_honour_the_key_ends_as_unknown(seawall):
    delivery = seawall.outcome(seawall.call("POST", "/relay/httpbin/status/503"))

    assert (delivery["state"], delivery["attempt_count"]) == ("unknown", 1)


def test_one_idempotency_key_is_one_delivery_however_many_race(seawall):
    seawall.scripted.script("/v1/once", Reply(201))

    def send(order=7):
        return seawall.call("POST", "/relay/orders/once", json=order, headers={"Idempotency-Key": "order-7"})

    raced = all_at_once(12, send)
    delivery = seawall.outcome(raced[0])

    assert {(each.status_code, each.json()["id"]) for each in raced} == {(202, delivery["id"])}
    assert send().json() == {"id": delivery["id"], "state": "delivered"}
    assert send(order=8).status_code == 422
    assert len(seawall.scripted.calls("/v1/once")) == 1


def test_a_workers_delivery_invalidates_the_web_servers_cached_read(seawall):
    seawall.scripted.script("/v1/stock", Reply(200, body=b"5"), Reply(204), Reply(200, body=b"4"))
    assert [seawall.get("/relay/orders/stock").text for _ in range(2)] == ["5", "5"]

    seawall.outcome(seawall.call("PUT", "/relay/orders/stock", data=b"4"))

    seawall.up.wait_until(lambda: seawall.get("/relay/orders/stock").text == "4", timeout=10)


def test_beat_fires_the_schedule_that_prunes_old_deliveries(seawall):
    old, recent = (seawall.call("POST", "/relay/httpbin/post") for _ in range(2))
    assert [seawall.outcome(each)["state"] for each in (old, recent)] == ["delivered"] * 2

    # Time passes for one delivery and for the schedule. Nothing here enqueues or runs a job.
    moved = seawall.site.python(f"""
        from datetime import timedelta
        from django.utils.timezone import now
        from jobs.models import Schedule
        from relay.models import Delivery
        Delivery.objects.filter(id="{old.json()["id"]}").update(finished_at=now() - timedelta(days=8))
        print(Schedule.objects.filter(job_name="relay.prune").update(next_run_at=now()))
    """)

    assert moved == "1"
    seawall.up.wait_until(lambda: seawall.get(old.headers["Location"]).status_code == 404)
    assert seawall.get(recent.headers["Location"]).status_code == 200


def test_only_its_callers_reach_an_upstream_and_only_until_their_token_is_revoked(seawall):
    seawall.scripted.script("/v1/members", Reply(200))

    assert seawall.get("/relay/orders/members", caller=None).status_code == 401
    assert seawall.call("POST", "/relay/orders/members", caller=None).status_code == 401
    assert seawall.get("/relay/httpbin/get", caller="phone").status_code == 404
    assert seawall.get("/relay/orders/members", caller="phone").status_code == 200

    seawall.site.run("token", "revoke", "phone")

    seawall.up.wait_until(
        lambda: seawall.get("/relay/orders/members", caller="phone").status_code == 401, timeout=5
    )


def test_a_path_cannot_leave_the_base_url(seawall):
    paths = [
        "/../private",
        "/%2e%2e/private",
        "/a/..%2f..%2fprivate",
        "/..;/private",
        "/..\\private",
        "//private",
    ]
    before = len(seawall.scripted.calls())

    def status(method, path):
        # requests would resolve the dots before it sent them.
        connection = http.client.HTTPConnection("127.0.0.1", seawall.up.port, timeout=30)
        token = {"Authorization": f"Bearer {seawall.tokens['storefront']}"}
        connection.request(method, f"/relay/orders{path}", headers=token)
        with connection.getresponse() as response:
            connection.close()
            return response.status

    assert {status(method, path) for method in ("GET", "POST") for path in paths} == {400}
    assert len(seawall.scripted.calls()) == before


def test_a_view_of_ones_own_is_cached_by_the_query_key_that_it_names(seawall):
    lyon, again, oslo = (
        seawall.get(f"/forecast/today?{query}", caller=None).json()
        for query in ["city=Lyon", "city=Lyon", "city=Oslo"]
    )

    assert again == lyon
    assert (lyon["city"], oslo["city"]) == ("Lyon", "Oslo")


@pytest.mark.parametrize("probe", ["live", "ready", "startup"])
def test_each_health_route_says_healthy_to_anyone(seawall, probe):
    def is_healthy():
        response = seawall.get(f"/health/{probe}", caller=None)
        return (response.status_code, response.text.strip()) == (200, "Healthy")

    seawall.up.wait_until(is_healthy, timeout=20)


def test_a_delivery_is_in_the_admin(seawall):
    delivery = seawall.outcome(seawall.call("POST", "/relay/httpbin/anything/for-the-admin"))
    browser, admin = requests.Session(), f"{seawall.up.url}/admin"
    form = {"username": "admin", "password": seawall.admin_password, "next": "/admin/"}
    form["csrfmiddlewaretoken"] = browser.get(f"{admin}/login/", timeout=30).cookies["csrftoken"]

    assert browser.post(f"{admin}/login/", data=form, timeout=30).url == f"{admin}/"

    assert "for-the-admin" in browser.get(f"{admin}/seawall_relay/delivery/", timeout=30).text
    page = browser.get(f"{admin}/seawall_relay/delivery/{delivery['id']}/change/", timeout=30).text
    assert "Attempt 1 was accepted" in page
    assert browser.get(f"{seawall.up.url}/static/admin/css/base.css", timeout=30).status_code == 200
    assert browser.get(f"{seawall.up.url}/relay/httpbin/get", timeout=30).status_code == 401


def test_a_deliverys_attempt_is_in_flower_behind_a_login(seawall):
    tasks, login = f"{seawall.up.flower_url}/api/tasks", ("admin", seawall.flower_password)

    def succeeded():
        listed = requests.get(tasks, auth=login, timeout=30).json()
        names = {key: task["name"] for key, task in listed.items() if task["state"] == "SUCCESS"}
        return {key for key, name in names.items() if name and name.endswith("relay.deliver")}

    before = succeeded()
    seawall.outcome(seawall.call("POST", "/relay/httpbin/post"))

    seawall.up.wait_until(lambda: succeeded() - before)
    assert requests.get(tasks, timeout=30).status_code == 401
