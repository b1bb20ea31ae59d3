"""Both guides to webhooks, followed on one site."""

from outbound.testing import Reply, Upstream
from tests.manual.test_first_steps import shell
from tests.support.docs import examples
from tests.support.waiting import eventually

RECEIVE, SEND = "receive-webhooks.md", "send-webhooks.md"


def test_a_webhook_is_handled_once_and_a_message_is_verified_by_its_customer(site):
    publishing, verifying = examples(SEND, "python")
    site.write("builds/__init__.py", "")
    site.write("builds/tasks.py", examples(RECEIVE, "python")[0])
    site.write("seawall.toml", examples(RECEIVE, "toml")[0] + examples(SEND, "toml")[0])
    site.env["GITHUB_WEBHOOK_SECRET"] = "the reader's secret"
    web, worker = site.web(), site.worker(concurrency=1)

    [request] = examples(RECEIVE, "sh")
    answers = shell(site, web, f"{request}{request}GITHUB_WEBHOOK_SECRET=wrong\n{request}")
    assert (answers.count("HTTP/1.1 200"), answers.count("HTTP/1.1 401")) == (2, 1)
    worker.wait_for_log("Building refs/heads/main")

    with Upstream() as receiver:
        receiver.script("/hooks", Reply())
        subscribing = f"open('secret', 'w').write(add_endpoint(7, '{receiver.url}/hooks'))"
        site.python(f"{publishing}\n{subscribing}\nship(7, 42)")
        [call] = eventually(receiver.calls, timeout=30)
    exec(verifying, customer := {})
    message = customer["read_message"]((site.folder / "secret").read_text(), call.body, dict(call.headers))
    assert (message["type"], message["data"]) == ("order.shipped", {"order": 42})
    assert worker.log.count("Building") == 1
