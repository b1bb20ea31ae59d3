from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from seawall.config import schema
from seawall.config.file import read
from seawall.config.values import seconds, size
from seawall.errors import ConfigError

SAMPLE = '[upstreams.weather]\nurl = "http://127.0.0.1:9000/v1/"\nheaders = { X-Api-Key = { env = "KEY" } }\n'


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setenv("KEY", "hunter2\n")

    def load(text, encoding="utf-8"):
        (file := tmp_path / "seawall.toml").write_bytes(text.encode(encoding))
        return schema().model_validate(read(file))

    return load


def test_the_defaults_are_the_documented_ones(load):
    config = load(SAMPLE + "[upstreams.weather.relay]\n")
    server, weather = config.server, config.upstreams["weather"]
    assert (server.threads, server.queue, server.deadline, server.shutdown_timeout) == (28, 256, 35, 20)
    assert (config.jobs.lease, config.jobs.sweep_every) == (30, 5)
    assert (weather.total_timeout, weather.attempt_timeout, weather.max_concurrency) == (30, 10, 1000)
    assert (weather.retry.retries, weather.retry.delay, weather.honours_idempotency_key) == (3, 2, False)
    breaker, relay = weather.breaker, weather.relay
    assert (breaker.failure_ratio, breaker.minimum_calls, breaker.window, breaker.open_for) == (
        0.1,
        100,
        30,
        5,
    )
    assert (relay.read_ttl, relay.stale_if_error, relay.delivery.retries) == (None, None, 10)


@pytest.mark.parametrize(
    ("text", "encoding"), [(SAMPLE, "utf-8-sig"), (SAMPLE.replace("\n", "\r\n"), "utf-8")]
)
def test_a_file_saved_on_windows_reads_the_same(load, text, encoding):
    assert load(text, encoding) == load(SAMPLE)


def test_a_secret_comes_from_the_environment_and_is_never_shown(load):
    config = load(SAMPLE)
    assert config.upstreams["weather"].headers["X-Api-Key"].get_secret_value() == "hunter2"
    assert "hunter2" not in repr(config) + config.model_dump_json()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[sever]", "sever: unknown key; did you mean server?"),
        (
            SAMPLE + "retry = { retrys = 1 }",
            "upstreams.weather.retry.retrys: unknown key; did you mean retries?",
        ),
        (SAMPLE + "zzz = 1", "unknown key; the keys here are allow_faults, "),
        ('[server]\nthreads = "8"', "server.threads: expected a whole number, without quotes"),
        ("[server]\nthreads = 0", "server.threads: should be greater than or equal to 1"),
        ('[server]\ndeadline = "soon"', "server.deadline: 'soon' is not a duration"),
        ('apps = "billing"', "apps: expected a list"),
        ("[upstreams.a]", "upstreams.a.url: this key is required"),
        ('[upstreams.a]\nurl = "example.com"', "upstreams.a.url: write a whole URL"),
        ('[upstreams.a]\nurl = "http://me:hunter2@a"', "credentials do not belong in the URL"),
        ('[upstreams."a b"]\nurl = "http://a"', "upstreams.a b: not a usable name"),
        (SAMPLE.replace("KEY", "UNSET"), "X-Api-Key: the environment variable UNSET is empty or not set"),
        ('[upstreams.a]\nurl = "http://a"\nheaders = { K = "hunter2\\nX: y" }', "must be printable ASCII"),
        ("[server", "as TOML"),
        ("a = " + "[" * 5000, "as TOML"),
    ],
)
def test_a_mistake_is_named_with_its_fix_and_without_secrets(load, text, message):
    with pytest.raises(ConfigError) as raised:
        load(text)
    assert message in str(raised.value)
    assert "hunter2" not in str(raised.value)


def test_a_file_in_another_encoding_is_refused_by_name(load):
    with pytest.raises(ConfigError, match="save it as UTF-8"):
        load(SAMPLE, "utf-16")


@pytest.mark.parametrize(
    "text", [90, 90.0, "90", "90s", " 1.5M ", "1m30s", "1 min 30 secs", "90000ms", timedelta(seconds=90)]
)
def test_a_duration_can_be_spelled_in_many_ways(text):
    assert seconds(text) == 90


@pytest.mark.parametrize(
    "text", [-1, True, None, "", "1,5s", "5 months", "1:30", "s", "1m30", float("nan"), 1e30]
)
def test_an_unclear_duration_is_refused(text):
    with pytest.raises(ValueError, match="is not a duration"):
        seconds(text)


@given(st.integers(0, 999), st.integers(0, 999), st.integers(0, 999))
def test_the_parts_of_a_duration_add_up(hours, minutes, secs):
    assert seconds(f"{hours}h {minutes}m{secs}s") == hours * 3600 + minutes * 60 + secs


@pytest.mark.parametrize("text", [1536, "1536", "1.5KB", "1.5 kib", "1.5k"])
def test_a_size_can_be_spelled_in_many_ways(text):
    assert size(text) == 1536
