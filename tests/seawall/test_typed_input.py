"""Values as people type them, and placeholders that other tools have taught them."""

import subprocess
import sys
from datetime import UTC, datetime

import pytest
from django.utils import timezone
from hypothesis import given
from hypothesis import strategies as st

from seawall.config import file, schema
from seawall.config.validation import validate
from seawall.config.values import seconds, size
from seawall.errors import ConfigError
from seawall.formatting import timestamp
from seawall.interfaces.parsing import moment
from seawall.limits.rates import Rate
from tests.support.servers import CHECKOUT

NOON = datetime(2026, 12, 26, 12, tzinfo=UTC)


@pytest.mark.parametrize(
    ("read", "spellings", "value"),
    [
        (seconds, ["PT5M", "pt300s", "00:05:00", "4 minutes and 60 seconds"], 300),
        (size, ["1024 bytes", "1 Kilobyte", "1Ki"], 1024),
        (Rate.read, ["10 requests per second", "10r/s", "10 rps", "10 a second"], Rate(10, 1)),
        (
            moment,
            [
                "2026-12-26 12:00:00 UTC",
                "2026-12-26T13:00:00 01:00",
                "2026-12-26 13:00 europe/paris",
                "Sat, 26 Dec 2026 12:00:00 GMT",
            ],
            NOON,
        ),
    ],
)
def test_the_usual_spellings_mean_the_same(read, spellings, value):
    assert list(map(read, spellings)) == [value] * len(spellings)


@pytest.mark.parametrize(
    ("read", "text"),
    [(seconds, "P1M"), (seconds, "5:00"), (moment, "01/02/2030"), (moment, "2030-01-01 09:00 CST")],
)
def test_what_is_ambiguous_is_refused(read, text):
    with pytest.raises(ValueError, match="is not a"):
        read(text)


@given(
    st.integers(10**9, 2 * 10**9),
    st.sampled_from(["UTC", "Europe/Paris", "US/Eastern", "Asia/Kathmandu", "America/Sao_Paulo"]),
)
def test_a_printed_time_is_read_back(unix, zone):
    with timezone.override(zone):
        assert moment(timestamp(datetime.fromtimestamp(unix, UTC))).timestamp() == unix


@pytest.mark.parametrize(
    ("table", "advice"),
    [
        *(
            ({"relay": {"paths": {f"/stock/{it}": {}}}}, "write {sku}")
            for it in (":sku", "<int:sku>", "[sku]", "{sku:int}")
        ),
        *(
            ({"headers": {"Authorization": f"Bearer {it}"}}, "{ env =")
            for it in ("${TOKEN}", "$TOKEN", "{{ token }}", "%TOKEN%")
        ),
        ({"url": "https://example.com/${VERSION}"}, "{ env ="),
    ],
)
def test_a_foreign_placeholder_gets_our_form(table, advice):
    with pytest.raises(ConfigError) as error:
        validate(schema(), {"upstreams": {"shop": {"url": "https://example.com"} | table}}, "test")
    assert advice in str(error.value)


def test_an_unquoted_duration_gets_a_hint(tmp_path):
    (path := tmp_path / "seawall.toml").write_text("server.deadline = 30s")
    with pytest.raises(ConfigError, match='such as "30s"'):
        file.read(path)


def test_a_closed_pipe_gets_no_traceback(site):
    command = [sys.executable, CHECKOUT / "manage.py", "config"]
    with subprocess.Popen(
        command, cwd=site.folder, env=site.env, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as run:
        run.stdout.close()
        assert run.stderr.read() == b""
