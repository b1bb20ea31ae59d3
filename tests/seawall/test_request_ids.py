import json
import logging
from contextvars import copy_context

import pytest

from jobs import job
from jobs.models import Job
from jobs.testing import drain
from outbound import session
from outbound.testing import Reply, Upstream
from project import logs
from seawall import request_id
from seawall.errors import ConfigError
from seawall.logs import JsonFormatter, LineFormatter
from seawall.telemetry import request_ids
from tests.jobs.conftest import _forget_declared_jobs  # noqa: F401


def during(request, work):
    context = copy_context()
    context.run(request_ids.current.set, request)
    return context.run(work)


@pytest.mark.django_db
def test_a_job_goes_by_the_id_of_its_request_or_by_its_own_and_hands_that_on():
    seen = {}

    @job(name="test.relay_race")
    def run(name: str) -> None:
        seen[name] = request_id()
        if name in ("asked", "unasked"):
            run.enqueue(f"after {name}")

    during("order-7", lambda: run.enqueue("asked"))
    own, later = str(run.enqueue("unasked").id), run.enqueue("later")
    Job.objects.filter(id=later.id).update(trace="2 a format of the future")
    drain()
    expected = {"asked": "order-7", "unasked": own}
    assert seen == expected | {f"after {name}": it for name, it in expected.items()} | {
        "later": str(later.id)
    }
    assert request_id() == ""


def test_the_id_goes_only_to_declared_upstreams_that_may_have_it(settings):
    with Upstream() as home, Upstream() as abroad:
        home.script("*", Reply(302, headers={"Location": abroad.url}))
        quiet = {"url": home.url, "send_request_id": False}
        settings.SEAWALL = {"upstreams": {"api": {"url": home.url}, "quiet": quiet}}
        during("order-7", lambda: session("api").get("/"))
        during("order-7", lambda: session("api").get("/", headers={"x-request-id": "mine"}))
        during("order-7", lambda: session("quiet").get("/"))
        during("order-7", lambda: session().get(home.url))
    assert [call.headers["X-Request-ID"] for call in home.calls()] == ["order-7", "mine", None, None]
    assert [call.headers["X-Request-ID"] for call in abroad.calls()] == [None] * 4


def test_both_log_formats_carry_the_id_and_json_is_one_strict_line():
    error = ValueError("bad\nline")
    extra = {"event": "test.happened", "fields": {"n": 1, "ratio": float("nan")}, "request": "hunter2"}
    record = logging.makeLogRecord(
        {"msg": "saw %s", "args": ("\ud800\n",), "exc_info": (ValueError, error, None)} | extra
    )
    assert "[request_id=order-7]" in during("order-7", lambda: LineFormatter().format(record))
    text = during("order-7", lambda: JsonFormatter().format(record))
    line = json.loads(text)
    assert (text.isascii(), "\n" in text, "hunter2" in text) == (True, False, False)
    assert (line["request_id"], line["fields"], line["exception"]) == (
        "order-7",
        {"n": 1, "ratio": "nan"},
        "ValueError: bad\nline",
    )


def test_a_wrong_log_format_names_the_choices(monkeypatch):
    monkeypatch.setenv("SEAWALL_LOG_FORMAT", "xml")
    with pytest.raises(ConfigError, match="SEAWALL_LOG_FORMAT must be one of text, json"):
        logs.settings()


def test_the_web_servers_lines_have_no_query(caplog):
    for name in ("uvicorn.access", "gunicorn.access"):
        caplog.set_level(logging.INFO, name)

    logging.getLogger("uvicorn.access").info('"%s %s HTTP/1.1" %d', "GET", "/relay/a?key=hunter2", 200)
    logging.getLogger("gunicorn.access").info('"%(r)s" %(s)s', {"r": "GET /relay/a?k=1 HTTP/1.1", "s": 200})

    assert caplog.messages == ['"GET /relay/a HTTP/1.1" 200'] * 2
