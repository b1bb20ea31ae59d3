"""Real client libraries get the same results through the relay as they do directly."""

import io
import json
import subprocess
import sys
import zipfile
from urllib.parse import parse_qs, urlsplit

import elasticsearch
import github
import gql
import openai
import pytest
import stripe
from gql.transport.requests import RequestsHTTPTransport

from outbound.testing import Reply
from tests.relay.drop_in.conftest import PARTNER_KEY
from tests.support.site import clean_environment

pytestmark = pytest.mark.xdist_group("drop_in")


@pytest.fixture
def both_ways(relay, partner):
    """Runs `use(base_url, key)` directly and through the relay, and returns the result that both gave."""

    def both_ways(use):
        direct = use(f"{partner.url}/api", PARTNER_KEY)
        count = len(partner.sent())
        assert use(relay.url(), relay.tokens["ana"]) == direct
        assert len(partner.sent()) == 2 * count
        assert {it.headers["Authorization"] for it in partner.sent()[count:]} == {f"Bearer {PARTNER_KEY}"}
        return direct

    return both_ways


def test_stripe(both_ways, partner):
    declined = {"error": {"type": "card_error", "code": "card_declined", "message": "Declined."}}
    partner.script("/api/v1/charges", Reply(402, json=declined, headers={"Request-Id": "req_1"}))
    partner.script("/api/v1/balance", lambda it: Reply(json={"of": it.headers["Stripe-Account"]}))

    def use(url, key):
        client = stripe.StripeClient(key, base_addresses=dict.fromkeys(("api", "connect", "files"), url)).v1
        with pytest.raises(stripe.CardError) as raised:
            client.charges.create({"amount": 100, "currency": "eur"})
        balances = [client.balance.retrieve(options={"stripe_account": it})["of"] for it in ("a", "b")]
        return raised.value.code, raised.value.request_id, balances

    assert both_ways(use) == ("card_declined", "req_1", ["a", "b"])


def test_openai(both_ways, partner):
    def chat(request):
        if not json.loads(request.body).get("stream"):
            return Reply(json={"choices": [{"message": {"content": "Hi"}}]})
        events = [json.dumps({"choices": [{"delta": {"content": it}}]}) for it in "Hi"] + ["[DONE]"]
        body = "".join(f"data: {it}\n\n" for it in events)
        return Reply(200, body, {"Content-Type": "text/event-stream", "Content-Length": None})

    partner.script("/api/chat/completions", chat)
    partner.script("/api/files", lambda it: Reply(json={"bytes": it.body.count(b"\xfe")}))

    def use(url, key):
        client, asked = openai.OpenAI(base_url=url, api_key=key), {"model": "m", "messages": []}
        whole = client.chat.completions.create(**asked).choices[0].message.content
        parts = [it.choices[0].delta.content for it in client.chat.completions.create(**asked, stream=True)]
        return whole, parts, client.files.create(file=("a", b"\xfe" * 3_000_000), purpose="batch").bytes

    assert both_ways(use) == ("Hi", ["H", "i"], 3_000_000)


def test_pygithub(both_ways, partner):
    base = f"{partner.url}/api"

    def repositories(request):
        page = int(parse_qs(urlsplit(request.target).query).get("page", [1])[0])
        link = f'<{base}/user/repos?page={page + 1}>; rel="next"' if page < 3 else None
        names = [f"r{page}{it}" for it in "ab"]
        return Reply(
            json=[{"name": it, "url": f"{base}/repos/o/{it}"} for it in names], headers={"Link": link}
        )

    partner.script("/api/user/repos", repositories)
    partner.script("/api/repos/o/r3b/issues", Reply(201, json={"number": 7}))

    def use(url, key):
        unhurried = {"seconds_between_requests": 0, "seconds_between_writes": 0}
        found = list(
            github.Github(base_url=url, auth=github.Auth.Token(key), **unhurried).get_user().get_repos()
        )
        return [it.name for it in found], found[-1].create_issue("A title").number

    assert both_ways(use) == (["r1a", "r1b", "r2a", "r2b", "r3a", "r3b"], 7)


def test_gql(both_ways, partner):
    partner.script("/api/graphql", lambda it: Reply(json={"data": json.loads(it.body)["variables"]}))

    def use(url, key):
        transport = RequestsHTTPTransport(f"{url}/graphql", headers={"Authorization": f"Bearer {key}"})
        query = "query ($n: Int) { echo(n: $n) }"
        requests = [gql.GraphQLRequest(query, variable_values={"n": n}) for n in (1, 2)]
        return [gql.Client(transport=transport).execute(it) for it in requests]

    assert both_ways(use) == [{"n": 1}, {"n": 2}]


def test_elasticsearch(both_ways, partner):
    product = {"X-Elastic-Product": "Elasticsearch"}
    partner.script("/api/books/_search", lambda it: Reply(json=json.loads(it.body), headers=product))
    partner.script("/api/books/_doc/a%2Fb", Reply(404, json={"found": False}, headers=product))

    def use(url, key):
        client = elasticsearch.Elasticsearch(url, bearer_auth=key)
        with pytest.raises(elasticsearch.NotFoundError):
            client.get(index="books", id="a/b")
        found = [client.search(index="books", query={"term": {"a": it}}).body for it in "xy"]
        return [it["query"]["term"]["a"] for it in found], bool(client.exists(index="books", id="a/b"))

    assert both_ways(use) == (["x", "y"], False)


def test_pip(both_ways, partner, tmp_path_factory):
    name, wheel = "sample-1-py3-none-any.whl", io.BytesIO()
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("sample/data", bytes(4_000_000))
        archive.writestr("sample-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: sample\nVersion: 1\n")
        archive.writestr("sample-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
    page = f'<!DOCTYPE html><a href="{partner.url}/api/files/{name}">{name}</a>'
    partner.script("/api/simple/sample/", Reply(200, page, {"Content-Type": "text/html"}))
    partner.script(f"/api/files/{name}", Reply(200, wheel.getvalue()))

    def use(url, key):
        folder, index = tmp_path_factory.mktemp("pip"), url.replace("://", f"://me:{key}@") + "/simple"
        options = ["--no-cache-dir", "--disable-pip-version-check", "--no-input", "--no-deps"]
        command = [sys.executable, "-m", "pip", "--isolated", "download", *options, "-i", index, "-d", folder]
        env = clean_environment() | {"PIP_CONFIG_FILE": "/dev/null"}
        subprocess.run([*command, "sample"], env=env, check=True, timeout=60)
        return (folder / name).read_bytes() == wheel.getvalue()

    assert both_ways(use)
