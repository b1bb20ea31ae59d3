"""The sample shop, as `seawall up --demo` runs it for a user who also has a site of their own."""

import re
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime

import pytest
import requests
from standardwebhooks import Webhook

from tests.support.browser import chromium
from tests.support.site import Site
from tests.support.waiting import eventually

pytestmark = pytest.mark.xdist_group("shop")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    with Site(folder, f"sqlite:///{folder}/production.sqlite3") as site:
        site.configure('[upstreams.bank]\nurl = { env = "NOT_SET" }')
        site.env |= {"BROKER_URL": site.redis.url, "SEAWALL_HTTPS": "true"}
        site.launcher = site.up("--demo")
        yield site


@pytest.fixture
def shop(site):
    return f"{site.launcher.url}/shop"


def get(url, **query):
    return requests.get(url, query, timeout=30)


def test_the_welcome_leads_to_pages_whose_links_work(site, shop):
    assert f"Shop    {shop}/" in site.launcher.log
    links = set(re.findall(r'(?:href|src)="(/(?:shop|static)/[^"]*)"', get(f"{shop}/").text))
    assert len(links) == 8
    for link in links:
        assert get(site.launcher.url + link).status_code == 200


def test_prices_are_loaded_again_only_after_a_save(shop):
    url = f"{shop}/api/prices/"
    before = eventually(lambda: (first := get(url).json()) == get(url).json() and first)
    assert requests.post(url, {"sku": "USB-64", "cents": "free"}, timeout=30).status_code == 400
    requests.post(url, {"sku": "USB-64", "cents": 990}, timeout=30).raise_for_status()
    after = get(url).json()
    assert after["loaded_at"] > before["loaded_at"]
    assert {"sku": "USB-64", "cents": 990} in after["prices"]


def test_a_forecast_comes_from_the_upstream_and_then_from_the_cache(shop):
    url = f"{shop}/api/forecast/"
    assert get(url, city=" osaka").json()["city"] == "Osaka"
    eventually(lambda: "hit" in get(url, city=" osaka").headers["Cache-Status"])
    assert get(url, city="Atlantis").status_code == 404


def test_a_failed_forecast_clears_the_previous_city(shop):
    with chromium() as browser:
        browser.get(f"{shop}/forecast/")
        answer, ask = (
            browser.find_element("id", "answer"),
            browser.find_element("css selector", "form button"),
        )
        ask.click()
        eventually(lambda: "Lyon" in answer.text)
        browser.execute_script("document.querySelector('option').text = 'Atlantis'")
        ask.click()
        eventually(lambda: "404" in browser.find_element("id", "requests").text)
        assert answer.text == ""


def test_the_ranking_reads_200000_contracts(site, shop):
    totals = [client["total_cents"] for client in get(f"{shop}/api/ranking/").json()["clients"]]
    assert len(totals) == 10
    assert totals == sorted(totals, reverse=True)
    with closing(sqlite3.connect(site.folder / ".seawall/demo/db.sqlite3")) as database:
        assert database.execute("SELECT count(*) FROM seawall_shop_contract").fetchone() == (200_000,)


def test_the_ranking_sheds_what_it_has_no_place_for_and_stops_for_those_who_leave(site, shop):
    def ask(_):
        try:
            return requests.get(f"{shop}/api/ranking/", timeout=0.8).status_code
        except requests.Timeout:
            return None

    with ThreadPoolExecutor(16) as pool:
        eventually(lambda: 429 in list(pool.map(ask, range(16))), timeout=30)
    site.launcher.wait_for_log("/shop/api/ranking/.*the client left")


def pay(shop, key, **fields):
    fields = {"invoice": 1, "cents": 2500, **fields}
    return requests.post(f"{shop}/api/payments/", fields, headers={"Idempotency-Key": key}, timeout=30)


def confirm(shop, payment_id):
    return requests.post(f"{shop}/api/payments/{payment_id}/confirm/", timeout=30)


def checkout_with(shop, field):
    """The latest checkout, once that field of it is true."""

    def found():
        latest = get(f"{shop}/api/checkouts/").json()["checkouts"][0]
        return latest[field] and latest

    return eventually(found, timeout=30)


def in_stock(shop):
    return get(f"{shop}/api/checkouts/").json()["in_stock"]


def in_the_shop(site, code):
    site.run("--demo", "shell", "--no-imports", "--command", code)


def test_a_checkout_that_nobody_confirms_is_undone(site, shop):
    before, payment = in_stock(shop), pay(shop, "unconfirmed").json()
    assert checkout_with(shop, "confirm_url")["status"] == "charged"
    assert in_stock(shop) == before - 1

    in_the_shop(site, "from jobs.testing import Clock; Clock().advance('45s')")
    checkout = checkout_with(shop, "has_ended")
    assert [(step["name"], step["state"], step["undo"]) for step in checkout["steps"]] == [
        ("reserve", "done", "shop.release succeeded"),
        ("charge", "done", "shop.refund succeeded"),
        (f"paid:{payment['id']}", "timed out", ""),
    ]
    assert (checkout["status"], in_stock(shop)) == ("refunded", before)
    site.launcher.wait_for_log("card refunded")
    assert get(f"{shop}/api/books/").json()["invoices"][0]["paid_cents"] == 0


def test_the_page_shows_a_label_fail_and_the_checkout_undone(shop):
    with chromium() as browser:
        browser.get(f"{shop}/payments/")
        checkouts = browser.find_element("id", "checkouts")
        browser.find_element("name", "city").send_keys("Atlantis")
        browser.find_element("css selector", "form button").click()
        eventually(lambda: checkouts.find_elements("tag name", "button"), timeout=30)[0].click()

        def latest():
            return browser.execute_script("return document.querySelector('#checkouts .card').innerText")

        eventually(lambda: "shop.release succeeded" in latest(), timeout=30)
        assert "does not deliver to Atlantis" in latest()
        assert ": refunded" in latest()
        assert "/admin/seawall_jobs/job/" in checkouts.find_element("tag name", "a").get_attribute("href")


def test_a_payment_cannot_be_confirmed_before_it_exists(shop):
    assert confirm(shop, 999).status_code == 404


def test_a_confirmation_needs_the_secret_that_this_shop_generated(site):
    def send(secret):
        now, body = datetime.now(UTC), '{"type": "charge.pending"}'
        headers = {"webhook-id": "1", "webhook-timestamp": str(int(now.timestamp()))}
        headers["webhook-signature"] = Webhook(secret).sign("1", now, body)
        return requests.post(f"{site.launcher.url}/webhooks/cards", body, headers=headers, timeout=30)

    own = (site.folder / ".seawall/demo/cards-secret").read_text().strip()
    assert [send(secret).status_code for secret in (own, "A" * 48)] == [200, 401]


def test_one_key_gives_one_payment_one_receipt_and_one_line_in_the_report(site, shop):
    def books():
        return get(f"{shop}/api/books/").json()

    before, first, again = in_stock(shop), pay(shop, "first"), pay(shop, "first")
    assert (first.status_code, again.json()) == (201, first.json())
    assert pay(shop, "first", cents=1).status_code == 422
    assert [confirm(shop, first.json()["id"]).status_code for _ in range(2)] == [204, 204]
    eventually(lambda: books()["payments"][0]["receipt_sent"], timeout=30)
    assert [it["receipt_sent"] for it in books()["payments"] if it["status"] != "refunded"] == [True]
    assert in_stock(shop) == before - 1
    site.launcher.wait_for_log("label bought: .*Lyon")
    site.launcher.wait_for_log("mail sent: .*Company 0001.*2500 cents")
    site.launcher.wait_for_log("webhook verified: .*order.shipped.*Lyon")
    assert site.launcher.log.count("webhook verified") == 1  # An undone checkout publishes nothing.

    site.run("--demo", "schedules", "run", "shop.report")
    eventually(lambda: (1, 2500) in [(it["payments"], it["cents"]) for it in books()["reports"]], timeout=30)


def test_the_service_reminds_those_who_have_not_paid(shop):
    eventually(lambda: all(invoice["reminders"] for invoice in get(f"{shop}/api/books/").json()["invoices"]))


def test_the_users_database_and_redis_are_left_alone(site):
    assert not (site.folder / "production.sqlite3").exists()
    assert {path.name for path in (site.folder / ".seawall").iterdir()} == {".gitignore", "demo"}
    assert site.redis.client().keys() == []


def test_the_shop_is_off_by_default(client, settings):
    assert "project.shop" not in settings.INSTALLED_APPS
    assert client.get("/shop/").status_code == 404


def test_a_users_own_shop_and_a_demo_folder_of_the_first_release_are_kept_apart(tmp_path):
    with Site(tmp_path, redis=False) as site:
        site.add_app("shop", {"urls.py": "app_name, urlpatterns = 'mine', []"})
        site.write(".seawall/demo/seawall.toml", 'apps = ["shop"]')

        assert "'shop']" in site.run("diffsettings").stdout
        assert "0002_seed" in site.run("--demo", "showmigrations", "seawall_shop").stdout


def test_a_payment_from_before_checkouts_counts_as_charged(tmp_path):
    with Site(tmp_path, redis=False) as site:
        site.run("--demo", "migrate", "seawall_shop", "0002")
        with closing(
            sqlite3.connect(tmp_path / ".seawall/demo/db.sqlite3", isolation_level=None)
        ) as database:
            database.execute(
                "INSERT INTO seawall_shop_payment (invoice_id, cents, paid_at, receipt_sent) "
                "VALUES (2, 700, '2026-01-01', 0)"
            )
            site.run("--demo", "migrate", "seawall_shop")
            payments = database.execute("SELECT cents, status FROM seawall_shop_payment").fetchall()
        assert payments == [(700, "charged")]
