"""`seawall reload`, and a mistake in the file, on a running `seawall up`."""

import sys
import threading
from collections import Counter

import pytest
import requests

from outbound.testing import Reply, Upstream
from tests.project.test_up import web_process
from tests.support.waiting import eventually

NOTE_EACH_LOAD = """
    import os, sys

    with open("loads", "a") as loads:
        print("up" if "up" in sys.argv or "SEAWALL_CONFIG_COPY" in os.environ else "other", file=loads)
"""
SHOW_FLOWER_URL = """
    from django.http import HttpResponse
    from django.urls import path
    from jobs.config import config

    urlpatterns = [path("", lambda request: HttpResponse(config().jobs.flower_url))]
"""


@pytest.mark.timeout(240)
def test_a_reload_refuses_no_request_and_a_bad_file_changes_nothing(site):
    with Upstream() as upstream:
        upstream.script("*", Reply(200))
        table = f'[upstreams.shop]\nurl = "{upstream.url}"\nrelay.callers = '
        site.configure(table + '["ana", "bob"]')
        ana, bob = (site.run("token", "create", name).stdout.strip() for name in ("ana", "bob"))
        site.add_app("spy", {"tasks.py": NOTE_EACH_LOAD, "urls.py": SHOW_FLOWER_URL})
        up = site.up()

        def loads_by_up():
            return (site.folder / "loads").read_text().split().count("up")

        def flower_link():
            return requests.get(f"{up.url}/spy/", timeout=60).text

        forks = sys.platform == "linux"  # There the site is loaded once for all its processes.
        assert (loads_by_up() == 1, flower_link()) == (forks, up.flower_url)

        def read(token):
            headers = {"Authorization": f"Bearer {token}"}
            return requests.get(f"{up.url}/relay/shop/x", headers=headers, timeout=60).status_code

        site.configure(table + '["ana"]')
        assert "Running processes differ from seawall.toml" in site.run("status", check=False).stdout
        answers, stop = [], threading.Event()

        def write(client):  # A session keeps its connection, and `requests` itself does not.
            while not stop.wait(0.03) and len(answers) < 5000:
                try:
                    sent = client.post(
                        f"{up.url}/relay/shop/x", headers={"Authorization": f"Bearer {ana}"}, timeout=60
                    )
                    answers.append(sent.status_code)
                except requests.RequestException as error:
                    answers.append(repr(error))

        writers = [threading.Thread(target=write, args=[it]) for it in (requests, requests.Session())]
        for writer in writers:
            writer.start()
        try:
            assert site.run("reload", timeout=150).stdout == "Reloaded.\n"
        finally:
            stop.set()
        for writer in writers:
            writer.join()
        assert (set(answers), read(ana), read(bob)) == ({202}, 200, 404)

        def posts():
            return Counter(it.headers["Idempotency-Key"] for it in upstream.calls() if it.method == "POST")

        eventually(lambda: len(posts()) == len(answers), 30)
        assert set(posts().values()) == {1}
        assert (loads_by_up() == 2, flower_link()) == (forks, up.flower_url)

        site.configure(table + '["ana"]\nretyr = false')
        refused = site.run("reload", check=False)
        assert (refused.returncode, "did you mean retry" in refused.stderr) == (1, True)
        web_process(up).kill()
        assert "are paused" in site.run("deliveries", "pause", "shop").stdout
        status = site.run("status", check=False).stdout
        assert ("has a mistake" in status, "different settings" in status) == (True, False)
        assert read(ana) == 200
        assert "Traceback" not in up.log
