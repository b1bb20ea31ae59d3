"""How the benchmarks measure and report."""

import json
import re
import shutil
import statistics
import subprocess
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass

import django
import psutil
from django.conf import settings

from seawall.telemetry import counters, events


@dataclass
class Target:
    what: str
    value: float
    at_least: float | None = None
    at_most: float | None = None

    @property
    def met(self):
        return self.value <= self.at_most if self.at_least is None else self.value >= self.at_least

    def __str__(self):
        bound = f"at most {self.at_most:g}" if self.at_least is None else f"at least {self.at_least:g}"
        value = f"{self.value:.3g}" if self.value < 100 else f"{self.value:,.0f}"
        return f"{'met ' if self.met else 'MISS'}  {self.what.strip()}: {value} ({bound})"


def figure(what, text):
    return f"      {what}: {text}"


def set_up_django(redis_url, **seawall):
    caches = {"default": {"BACKEND": "django_redis.cache.RedisCache", "LOCATION": redis_url}}
    settings.configure(CACHES=caches, SEAWALL=seawall, INSTALLED_APPS=[])
    django.setup()
    events.listen(counters.count_event)


def medians(contenders, rounds):
    """Each contender's median. They take turns, so that a noisy moment hits them all."""
    seen = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, measure in contenders.items():
            seen[name].append(measure())
    return {name: statistics.median(values) for name, values in seen.items()}


def microseconds(call, times):
    """A measure of what one `call()` takes, the loop included."""

    def measure():
        started = time.perf_counter()
        for _ in range(times):
            call()
        return (time.perf_counter() - started) / times * 1e6

    return measure


def cpu_seconds(*processes):
    """What they and all their descendants have used so far, including those that have ended."""
    total = 0
    for member in (member for process in processes for member in process.survivors()):
        with suppress(psutil.NoSuchProcess):
            times = member.cpu_times()
            total += times.user + times.system + times.children_user + times.children_system
    return total


class LoadReport:
    """What wrk printed."""

    def __init__(self, text):
        self._text = text
        self.rate = float(re.search(r"Requests/sec:\s+([\d.]+)", text)[1])
        self.answered = int(re.search(r"(\d+) requests in", text)[1])
        self.refused = sum(map(int, re.findall(r"Non-2xx or 3xx responses: (\d+)", text)))
        self.broken = sum(map(int, re.findall(r"(?:connect|read|write|timeout) (\d+)", text)))

    def checked(self):
        """Any answer but a success is an error, since refusals are cheap."""
        if self.refused:
            raise SystemExit(f"Some answers were errors:\n{self._text}")
        return self


def load(url, seconds=3, connections=32, headers=None, body=None, unique=False, puts=0):
    """Run wrk. With a `body`, of plain ASCII, it sends POSTs, or else PUTs to `puts` paths in turn.

    With `unique`, each request has a new query.
    """
    if shutil.which("wrk") is None:
        raise SystemExit("This benchmark needs wrk: apt-get install wrk, or brew install wrk.")
    options = ["-t1", f"-c{connections}", f"-d{seconds}s", f"--timeout={seconds}s"]
    options += [f"-H{name}: {value}" for name, value in (headers or {}).items()]
    with tempfile.NamedTemporaryFile("w", suffix=".lua") as script:
        if body is not None:
            print(f'wrk.method = "POST"; wrk.body = {json.dumps(body)}', file=script, flush=True)
        if unique:
            target = f'wrk.path .. "?{time.time_ns()}-" .. n'
            print(f"n = 0; request = function() n = n + 1; return wrk.format(nil, {target}) end", file=script)
        if puts:
            request = f'wrk.format("PUT", wrk.path .. "/" .. n % {puts})'
            print(f"n = 0; request = function() n = n + 1; return {request} end", file=script)
        script.flush()
        options.append(f"--script={script.name}")
        return LoadReport(subprocess.check_output(["wrk", *options, url], text=True, timeout=seconds + 30))


def requests_a_second(url, seconds=3, connections=32, **options):
    """A measure under wrk."""
    return lambda: load(url, seconds, connections, **options).checked().rate
