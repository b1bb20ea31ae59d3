"""Inside a job, long pauses are left to the job's own retries."""

from datetime import timedelta

import httpx
import pytest
import requests
from django.utils import timezone

from jobs import job
from jobs.models import Job
from jobs.testing import drain
from outbound import UpstreamError, session
from outbound.stages import retry
from outbound.testing import Reply
from tests.jobs.conftest import _forget_declared_jobs  # noqa: F401
from tests.outbound.callers import Caller

pytestmark = pytest.mark.django_db


def enqueue(retries, **overrides):
    @job(name="tests.fetch", retries=retries, retry_delay=0)
    def fetch() -> None:
        session("api", **overrides).get("/").raise_for_status()

    fetch.enqueue()


def test_each_attempt_of_a_job_makes_one_call(upstream, configure):
    configure(retry={})
    upstream.script("/", Reply(503))
    enqueue(retries=3)
    assert (drain(), len(upstream.calls())) == (4, 4)


@pytest.mark.parametrize(
    ("longest", "retries", "overrides"),
    [(1, 3, {}), (0, 0, {}), (0, 3, {"retry": True})],
    ids=["the pause is short", "the job has no retries", "the caller asks for it"],
)
def test_a_call_in_a_job_is_still_retried_if(upstream, monkeypatch, longest, retries, overrides):
    monkeypatch.setattr(retry, "MAX_PAUSE_IN_JOB", longest)
    upstream.script("/", Reply(503), Reply(200))
    enqueue(retries, **overrides)
    assert (drain(), Job.objects.get().state) == (1, "succeeded")


@pytest.mark.parametrize(
    ("caller", "reply", "retry_on", "attempts"),
    [
        ("session", Reply(503), requests.RequestException, 2),
        ("session", Reply(503), UpstreamError, 1),
        ("session", Reply(reset=True), UpstreamError, 2),
        ("session", Reply(reset=True), KeyError, 1),
        ("transport", Reply(503), httpx.HTTPStatusError, 2),
        ("transport", Reply(503), OSError, 1),
        ("async_transport", Reply(reset=True), httpx.TransportError, 2),
    ],
)
def test_a_call_leaves_to_the_job_only_what_the_job_retries(
    upstream, monkeypatch, caller, reply, retry_on, attempts
):
    monkeypatch.setattr(retry, "MAX_PAUSE_IN_JOB", 0)
    upstream.script("/", reply, Reply(200))

    @job(name="tests.fetch", retries=3, retry_delay=0, retry_on=retry_on)
    def fetch() -> None:
        Caller(caller)().raise_for_status()

    fetch.enqueue()
    assert (drain(), Job.objects.get().state) == (attempts, "succeeded")


def test_the_jobs_next_attempt_obeys_retry_after(upstream):
    upstream.script("/", Reply(429, headers={"Retry-After": "600"}))
    enqueue(retries=3)
    assert (drain(), len(upstream.calls())) == (1, 1)
    assert timedelta(seconds=500) < Job.objects.get().run_at - timezone.now() <= timedelta(seconds=600)
