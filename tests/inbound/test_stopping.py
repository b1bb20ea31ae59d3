"""Disconnects and deadlines, under real servers. Left alone, the queries would run for minutes."""

import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from outbound.testing import Reply, Upstream
from tests.inbound.reports import Reports, install, new_id
from tests.support.databases import migrated_copy
from tests.support.servers import NginxServer, free_port
from tests.support.site import Site
from tests.support.waiting import eventually

DEPLOYMENTS = ["uvicorn-postgres", "uvicorn-sqlite", "gunicorn-postgres", "gunicorn-sqlite"]


@pytest.fixture(
    scope="module", params=[pytest.param(it, marks=pytest.mark.xdist_group(it)) for it in DEPLOYMENTS]
)
def web(request, tmp_path_factory):
    server, database = request.param.split("-")
    folder = tmp_path_factory.mktemp(server)
    with Site(folder, migrated_copy(request, database, folder)) as site:
        site.configure("[server]\nthreads = 4\ndeadline = 100")
        install(site)
        web = Reports(site.web(server=server))
        web.database = database
        yield web
        assert "ERROR" not in web.process.log
        assert "Traceback" not in web.process.log


def abandon(web, view, method="GET", **query):
    name, before = new_id(), web.state["inbound.abandoned"]
    with web.impatiently(view, method, id=name, **query):
        web.wait_for(f"{name} started")
    web.wait_for(f"{name} ended")
    if view != "stream":
        web.wait_for("inbound.abandoned", before + 1)
    return name


@pytest.mark.parametrize("view", ["sync", "async", "drf", "stream"])
def test_a_query_stops_when_its_client_leaves(web, view, postgres_server):
    name = abandon(web, view)
    with postgres_server.connect() as connection:
        running = "SELECT count(*) FROM pg_stat_activity WHERE state = 'active' AND query LIKE %s"
        eventually(lambda: connection.execute(running, [f"%report {name}%"]).fetchone() == (0,))


@pytest.mark.parametrize("work", ["second database", "lazy fetch", "savepoint", "swallowed", "cache load"])
def test_so_does_every_other_kind_of_work_and_its_connection_serves_the_next_request(web, work):
    for _ in range(2):  # The second database's pool has one connection, so a leak would show.
        name = abandon(web, "sync", work=work)
        assert web.groups(name) == []


def test_an_outbound_call_and_an_async_sleep_stop_too(web):
    with Upstream() as upstream:
        upstream.script("/", Reply(delay=60))
        abandon(web, "sync", work="outbound", url=upstream.url)
    abandon(web, "async", work="sleep")


def test_an_abandoned_request_is_logged_as_499_at_info(web):
    abandon(web, "sync")
    assert "INFO seawall.inbound: Stopped GET /reports/sync: the client left (499)" in web.process.log


def test_a_write_and_a_view_that_opts_out_go_on_and_a_view_can_opt_in(web):
    post, opted_out = new_id(), new_id()
    with web.impatiently("patient", "POST", id=post), web.impatiently("opted-out", id=opted_out):
        web.wait_for(f"{post} held"), web.wait_for(f"{opted_out} held")
    abandon(web, "opted-in", "POST")  # This later departure has been noticed, so the earlier ones have been.
    for name in (post, opted_out):
        web.open(name)
        web.wait_for(f"{name} went on")


def test_a_request_whose_client_leaves_the_queue_never_runs(web):
    holder, quitter, before = new_id(), new_id(), web.state["inbound.abandoned"]
    with ThreadPoolExecutor(3) as clients:  # The fourth thread is for other views.
        held = [clients.submit(web.send, "patient", id=holder) for _ in range(3)]
        web.wait_for(f"{holder} held", 3)
        with web.impatiently("patient", id=quitter):
            pass
        web.wait_for("inbound.abandoned", before + 1)
        web.open(holder)
    assert ([it.result().status_code for it in held], web.state[f"{quitter} held"]) == ([200] * 3, 0)


def test_a_burst_of_writes_whose_clients_do_not_wait_for_the_answer_all_run(site):
    site.configure("server.threads = 4")
    install(site)
    web, name = Reports(site.web()), new_id()
    for _ in range(20):
        with web.impatiently("patient", "POST", id=name):
            time.sleep(0.02)  # The client's patience.
    web.wait_for(f"{name} held", 3)
    web.open(name)
    web.wait_for(f"{name} went on", 20)


def test_a_waiter_who_leaves_gives_up_its_place_in_a_limit(web):
    first, before = new_id(), web.state
    with ThreadPoolExecutor(3) as clients:
        running = clients.submit(web.send, "limited", id=first)
        web.wait_for(f"{first} held")
        with web.impatiently("limited", id="quitter"):
            eventually(lambda: web.state["waiting"] == 1)
            assert web.send("limited", id="refused").status_code == 429
        web.wait_for("inbound.abandoned", before["inbound.abandoned"] + 1)
        successor = clients.submit(web.send, "limited", id=first)
        eventually(lambda: web.state["waiting"] == 1)
        web.open(first)
    assert (running.result().status_code, successor.result().status_code, web.state["quitter held"]) == (
        200,
        200,
        0,
    )


def test_many_disconnects_leak_no_thread_or_descriptor(web):
    def usage():
        processes = [psutil.Process(web.process.pid), *web.process.children()]
        return sum(it.num_threads() for it in processes), sum(it.num_fds() for it in processes)

    abandon(web, "sync")
    threads, descriptors = usage()
    for _ in range(25):
        abandon(web, "sync")
    # gunicorn may yet start some of its 8 threads, each with a connection of up to 3 descriptors.
    eventually(lambda: usage()[0] <= threads + 7 and usage()[1] <= descriptors + 21)


@pytest.mark.parametrize(
    ("view", "work"),
    [
        ("sync", "query"),
        ("sync", "swallowed"),
        ("drf", "query"),
        ("async", "query"),
        ("async", "sleep"),
        ("cached", "query"),
    ],
)
def test_a_deadline_stops_the_work_and_answers_504(web, view, work):
    response = web.send(f"hasty/{view}", id=new_id(), work=work)
    assert (response.status_code, response.headers["X-Frame-Options"]) == (504, "DENY")
    assert "This is taking too long" in response.json()["detail"]


def test_a_views_deadline_replaces_the_default(web):
    assert 90 < float(web.send("remaining").text) <= 100
    assert 590 < float(web.send("remaining/long").text) <= 600
    assert web.send("remaining/off").text == "None"


def test_a_write_that_was_not_committed_is_rolled_back_and_reported_as_a_timeout(web):
    name = new_id()
    assert web.send("hasty/uncommitted", "POST", id=name).status_code == 504
    assert web.groups(name) == []


@pytest.mark.parametrize("query", [{}, {"atomic": 1}])
def test_a_committed_write_lifts_a_views_own_deadline_for_an_unsafe_method_only(web, query):
    assert web.send("hasty/write", "POST", id=new_id(), **query).text == "1"
    assert web.send("hasty/write", id=new_id(), **query).status_code == 504


@pytest.mark.parametrize(
    ("view", "method"), [("commit", "POST"), ("commit", "GET"), ("async-commit", "POST")]
)
def test_a_commit_after_the_deadline_runs_its_hooks_and_is_reported_as_a_success(web, view, method):
    name = new_id()
    assert web.send(f"hasty/{view}", method, id=name).status_code == 201
    assert sorted(web.groups(name)) == [name, f"{name} hook"]


def test_a_shield_protects_a_block_of_an_async_view(web):
    name = new_id()
    assert web.send("hasty/async-shielded", id=name).status_code == 504
    assert web.groups(name) == [name]


@pytest.fixture(scope="module")
def partner():
    with Upstream() as upstream:
        upstream.script("*", Reply())
        yield upstream


def finishes_without_its_client(web, view, **query):
    name = new_id()
    with web.impatiently(view, id=name, **query):
        web.wait_for(f"{name} started")
    web.wait_for(f"{name} ended")
    return f"{name} recorded" in web.groups(name)


def test_a_get_that_has_written_finishes_after_its_client_has_left(web):
    kinds = ["orm", "atomic", "second database", "raw", "batch", "job", "manual commit", "shielded"]
    kinds += ["function", "callproc", "copy", "script"] if web.database == "postgres" else ["executescript"]
    assert [kind for kind in kinds if not finishes_without_its_client(web, "writes", first=kind)] == []
    assert finishes_without_its_client(web, "async-writes", first="orm")


def test_so_does_one_that_has_called_a_partner_with_an_unsafe_method(web, partner):
    clients = [("writes", it) for it in ("session", "adapter", "transport", "requests", "httpx")]
    clients += [("async-writes", it) for it in ("transport", "httpx", "aiohttp")]
    for view, client in clients[web.database == "sqlite" :: 2]:  # Each runs once under each server.
        assert finishes_without_its_client(web, view, first=client, url=partner.url), (view, client)


def test_a_commit_that_overtakes_the_disconnect_takes_it_back(web):
    assert finishes_without_its_client(web, "writes", first="late commit")


def test_a_write_in_a_transaction_that_middleware_will_commit_counts_at_once(web):
    assert finishes_without_its_client(web, "writes", first="orm", middleware="atomic")


def test_reads_and_the_writes_of_middleware_leave_a_view_cancellable(web, partner):
    cases = [{"first": "read"}, {"first": "rolled back"}, {"first": "read", "middleware": "writes"}]
    cases += [{"first": it, "url": partner.url, "verb": "GET"} for it in ("session", "requests", "httpx")]
    cases += [{"first": "session", "url": f"http://127.0.0.1:{free_port()}"}]  # Nothing is sent.
    cases += [{"first": "copy out"}] if web.database == "postgres" else []
    assert [it for it in cases if finishes_without_its_client(web, "writes", **it)] == []


@pytest.mark.parametrize("client", ["session", "requests"])
def test_a_call_does_not_start_once_the_request_is_cancelled(web, partner, client):
    path = f"/{new_id()}"
    assert not finishes_without_its_client(web, "writes", first="read", then=client, url=partner.url + path)
    assert partner.calls(path) == []


def test_a_charge_that_outlasts_the_deadline_is_recorded_and_answered(web, partner):
    partner.script("/slow", Reply(delay=0.45))
    cases = [("writes", "POST", "session"), ("writes", "GET", "requests")]
    cases += [("async-writes", "POST", "transport"), ("hasty/writes", "POST", "session")]

    def charge(case):
        view, method, client = case
        query = {"first": client, "url": f"{partner.url}/slow", "middleware": "hurries", "stays": 1}
        return web.send(view, method, id=new_id(), **query).status_code

    for view, _, client in cases:  # The first call of a kind imports its library, which takes its time.
        web.send(view, "POST", id=new_id(), first=client, url=partner.url, stays=1)
    with ThreadPoolExecutor(4) as clients:
        assert list(clients.map(charge, cases)) == [201] * 4


def test_the_stream_of_a_view_that_has_written_still_stops_when_its_client_leaves(web):
    name = new_id()
    with web.impatiently("writes", id=name, first="orm", stream=1):
        web.wait_for(f"{name} started")
    web.wait_for(f"{name} stream ended")


def test_the_disconnect_arrives_through_nginx(web):
    with NginxServer(f"proxy_pass {web.process.url};") as nginx:
        abandon(Reports(web.process, nginx.port), "sync")
