"""Real servers on PostgreSQL, with default settings and open-loop clients."""

import json
import re
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import requests

from outbound.testing import Reply, Upstream
from tests.support.open_loop import Stream, between, offer, served
from tests.support.waiting import eventually

LIMITED = r"The (\w+) (.+) is overloaded"


@pytest.fixture
def start(site, postgres_url):
    site.add_app("busy", {"urls.py": Path(__file__).with_name("overload_views.py").read_text()})

    def start(*arguments, **options):
        web = site.web(*arguments, **options)
        assert requests.get(f"{web.url}/busy/wait", timeout=30).ok
        return web

    return start


def overloaded(site):
    """What another process says of each."""
    troubles = json.loads(site.run("status", "--json", check=False).stdout)["troubles"]
    return {found.groups(): it["advice"] for it in troubles if (found := re.match(LIMITED, it["text"]))}


def test_an_overloaded_view_and_upstream_keep_serving_and_are_named_until_the_surge_ends(site, start):
    def slowly(request):
        # A lock would let some newcomers go first, and calls at the usual speed rule a limit out.
        in_order.submit(time.sleep, 0.1).result()
        return Reply(200)

    with ThreadPoolExecutor(1) as in_order, Upstream() as partner, ThreadPoolExecutor(1) as pool:
        partner.script("*", slowly)
        site.configure(f'upstreams.partner = {{ url = "{partner.url}", relay.callers = ["ana"] }}')
        token, monitor = (
            {"Authorization": f"Bearer {site.run('token', 'create', *names).stdout.strip()}"}
            for names in (["ana"], ["prometheus", "--metrics"])
        )
        web = start()
        # A limit needs some calls that went well, and on a busy machine two calm seconds may have none.
        for path in (*(f"/relay/partner/calm{number}" for number in range(8)), *["/busy/report"] * 2):
            assert requests.get(web.url + path, headers=token, timeout=30).ok
        streams = [
            Stream(f"{web.url}/busy/report", [(2, 1), (16, 12)]),
            Stream(f"{web.url}/relay/partner/{{}}", [(2, 4), (16, 25)]),
            *(
                Stream(web.url + path, [(18, 1)], 20)
                for path in ("/health/ready", "/admin/login/", "/busy/wait")
            ),
        ]
        surge = pool.submit(offer, *streams, headers=token)

        def limits():
            metrics = requests.get(f"{web.url}/metrics", headers=monitor, timeout=30).text
            return sorted(re.findall(r'seawall_overload_permits\{kind="(.*?)",name="(.*?)"', metrics))

        named = [("upstream", "partner"), ("view", "busy.urls.report (/busy/report)")]
        eventually(lambda: limits() == named, 20, every=0.5)
        shown = eventually(lambda: len(found := overloaded(site)) == 2 and found, 20)
        assert sorted(shown) == named
        assert all(
            re.search(r"began .* ago.* given up on \d+ running (call|request)", it) for it in shown.values()
        )
        reports, calls, *others = surge.result()
    for visits, capacity in ((reports, 4), (calls, 10)):
        assert len(served(between(visits, 13, 18))) >= 5 * capacity / 3  # Without a limit it is none.
        refused = [visit for visit in visits if visit.status not in (200, None)]
        assert {(visit.status, visit.headers["Retry-After"]) for visit in refused} == {(503, "1")}
    assert {visit.status for visits in others for visit in visits} == {200}
    eventually(lambda: not limits(), 20, every=0.5)
    metrics = requests.get(f"{web.url}/metrics", headers=monitor, timeout=30).text
    assert re.search(
        r'seawall_overload_wasted_seconds_sum\{kind="view",name="busy.urls.report.* [1-9]', metrics
    )


def test_gunicorn_an_explicit_limit_and_a_cached_view_keep_serving_too(site, start):
    web = start("--threads", 120, server="gunicorn")
    assert requests.get(f"{web.url}/busy/cached/0", timeout=30).ok
    reports, explicit, misses, known = offer(
        Stream(f"{web.url}/busy/report", [(2, 1), (13, 12)]),
        Stream(f"{web.url}/busy/explicit", [(15, 8)]),
        Stream(f"{web.url}/busy/cached/{{}}", [(2, 1), (13, 16)]),
        Stream(f"{web.url}/busy/cached/0", [(9, 0.001), (6, 8)], 20),
    )
    for visits in (reports, explicit, misses):
        assert len(served(between(visits, 10, 15))) >= 5
    assert {name.split()[1] for _, name in re.findall(LIMITED, web.log)} == {
        "(/busy/report)",
        "(/busy/cached/<int:page>)",
    }
    assert {visit.status for visit in known} == {200}
    assert any("stale-if-error" in visit.headers["Cache-Status"] for visit in known)


def test_the_limits_can_be_turned_off(site, start):
    site.configure("server.adaptive_limits = false")
    web = start()
    [reports] = offer(Stream(f"{web.url}/busy/report", [(1, 2), (6, 15)], 1))
    assert sum(visit.status is None for visit in reports) > len(reports) / 2
    assert not re.search(LIMITED, web.log)


def test_below_capacity_nothing_is_refused_or_limited_however_much_is_abandoned(site, start):
    web = start()
    patient_and_not = {
        "type-ahead": [("", 12, 0.1), ("", 2, 20)],
        "poll": [("", 2, 2), ("?news", 1, 20)],
        "hangs": [("", 4, 1.5)],
        "cold": [("", 1.5, 1)],
        "wait": [("?seconds=9", 4, 0.8), ("?seconds=0.4", 3, 20)],
    }
    streams = [
        Stream(f"{web.url}/busy/{view}{query}", [(8, rate)], patience)
        for view, kinds in patient_and_not.items()
        for query, rate, patience in kinds
    ]
    for stream, visits in zip(streams, offer(*streams), strict=True):
        assert {visit.status for visit in visits} <= ({200} if stream.patience == 20 else {200, None}), (
            stream.url
        )
    assert not re.search(LIMITED, web.log)
