"""What an operator does in Chromium. Two web processes share the site, and the browser moves between them."""

import re

import requests
from selenium.webdriver import Keys

from outbound.testing import Reply, Upstream
from tests.support.browser import chromium, emulate
from tests.support.servers import free_port
from tests.support.waiting import eventually

LONG = "billing." + "verylongname" * 12
TASKS = f"""
    from jobs import job

    @job(name="billing.note")
    def note(text: str = "") -> None: ...

    @job(name="{LONG}")
    def long() -> None: ...
"""
SET_UP = """
    from django.contrib.auth.models import User
    from billing.tasks import long
    from jobs.schedules import operations

    User.objects.create_superuser("ada", password="correct horse")
    operations.create("nightly", actor="test", job="billing.note", cron="0 2 * * *")
    long.using(queue="defualt").enqueue()
"""


def test_an_operator_finds_causes_and_acts_safely(site, database_url):
    with Upstream() as upstream, chromium() as browser:
        upstream.script("*", Reply(json={"stock": 1}))
        site.add_app("billing", {"tasks.py": TASKS})
        site.configure(f"""
            upstreams.shop = {{ url = "{upstream.url}", relay.callers = ["ana"] }}
            upstreams.dead.url = "http://127.0.0.1:{free_port()}"
            upstreams.dead.retry = false
            upstreams.dead.relay.callers = ["ana"]
        """)
        one = site.web(wait=False)
        site.python(SET_UP)
        two = site.web()

        def run(script, *arguments):
            return browser.execute_script(script, *arguments)

        def see(words):
            return eventually(
                lambda: words in (text := run("return document.body?.innerText ?? ''")) and text, 30
            )

        def click(words):
            browser.find_element(
                "xpath", f"//*[normalize-space(text())='{words}' or @value='{words}']"
            ).click()

        def fill(name, text):
            (field := browser.find_element("name", name)).clear()
            field.send_keys(text)

        def visit(page, web=one):
            browser.get(f"{web.url}/admin/{page}")

        def keep(name):
            browser.save_screenshot(site.folder / f"{name}.png")

        visit("", two)
        browser.find_element("name", "username").send_keys("ada", Keys.TAB, "correct horse", Keys.ENTER)
        assert re.search(r"ACCESS\s+API tokens\s*Users\s*Groups", see("need"))

        # A form that is sent twice makes one token, and shows it both times.
        visit("seawall_dashboard/token/create/")
        fill("user", "ana" + Keys.ENTER)
        token = re.search(r"[0-9a-f]{64}", see("Copy it now"))[0]
        keep("token")
        browser.refresh()
        assert token in see("Copy it now")

        def call(method, path, web=two):
            return requests.request(
                method, web.url + path, headers={"Authorization": f"Bearer {token}"}, timeout=30
            )

        # A URL is looked up and invalidated as the caller wrote it.
        call("GET", "/relay/shop/stock?sku=1")
        visit("seawall_cache/cache/")
        fill("key", f"{two.url}/relay/shop/stock?sku=1" + Keys.ENTER)
        see("1 for this path")
        keep("cache")
        fill("tags", f"{two.url}/relay/shop/stock?sku=1")
        click("Invalidate…")
        see("Invalidate 1 relay URL?")
        click("Yes, invalidate")
        see("Invalidated 1 relay URL.")
        eventually(lambda: call("GET", "/relay/shop/stock?sku=1") and len(upstream.calls()) == 2)

        # What arrives after the question is not part of the answer.
        counted = [call("POST", "/relay/shop/orders").json()["id"] for _ in range(55)]
        visit("seawall_relay/delivery/")
        browser.find_element("id", "action-toggle").click()
        click("Select all that match, on every page")
        run("document.querySelector('select[name=action]').value = 'cancel'")
        browser.find_element("name", "index").click()
        see("Cancel 55 deliveries?")
        later = call("POST", "/relay/shop/orders").json()["id"]
        click("Yes, cancel")
        see("55 deliveries cancelled.")
        visit(f"seawall/auditrecord/?q={counted[7]}")
        see("1 result")

        # The same form, sent to both processes at once, enqueues one job.
        visit("seawall_jobs/job/enqueue/")
        run("document.querySelector('select[name=name]').value = 'billing.note'")
        fields = dict(run("return [...new FormData(document.querySelector('main form'))]"))
        cookies = {it["name"]: it["value"] for it in browser.get_cookies()}
        url = f"{two.url}/admin/seawall_jobs/job/enqueue/"
        first = requests.post(url, fields, cookies=cookies, allow_redirects=False, timeout=30)
        browser.find_element("css selector", "main button").click()
        see("sent twice")
        assert browser.current_url == one.url + first.headers["Location"]

        # A page follows its row to the end.
        visit(f"seawall_relay/delivery/{later}/change/")
        see("Waits for a worker")
        site.worker(concurrency=1)
        see("Attempt 1 was accepted")
        keep("delivery")
        assert run("return live.dataset.every") is None

        call("GET", "/relay/dead/x")
        visit("")
        assert "If you meant default" in see("Calls to dead are failing: connection refused")
        keep("overview")
        visit("seawall_outbound/upstream/dead/")
        assert "Not paused" in see("The last 10 minutes")
        keep("upstream")

        # A form that was opened before somebody else's change does not undo it.
        visit("seawall_jobs/schedule/?q=nightly")
        browser.find_element("css selector", "#result_list tbody th a").click()
        see("Next runs")
        fill("arguments", '{"text": "mine"}')
        assert not browser.find_element("css selector", "button[value=run]").is_enabled()
        site.python(
            "from jobs.schedules import operations as o; o.update('nightly', actor='bob', cron='0 3 * * *')"
        )
        click("Save and run now")
        see("cron is 0 3 * * *")
        keep("schedule")
        click("Save and run now")
        see("1 schedule run now")
        visit("seawall_jobs/job/?name=billing.note")
        browser.find_element("css selector", "#result_list tbody th a").click()
        see('"text": "mine"')

        emulate(browser, width=390, height=900)
        visit("seawall_jobs/job/")
        keep("phone")
        assert run("return document.querySelector('.field-status').getBoundingClientRect().right") <= 390
