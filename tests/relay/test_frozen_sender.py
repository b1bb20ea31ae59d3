"""A sender that wakes after its lease has ended sends nothing."""

import psutil

from outbound.testing import Reply
from tests.relay.deployment import keys, sender_of, start_worker
from tests.relay.shell import Shell
from tests.support.waiting import eventually

# The innermost stage, so that only the wire itself comes after the freeze.
STAGE = """
    import os, pathlib, signal

    async def freeze(call, send):
        if not (mark := os.environ.get("FREEZE")):
            return await send(call)
        os.kill(os.getpid(), signal.SIGSTOP)
        try:
            return await send(call)
        finally:
            pathlib.Path(mark).touch()
"""


def test_a_sender_frozen_as_it_sends_does_not_repeat_a_write_after_its_successors(
    site, postgres_url, upstream
):
    site.write("stages.py", STAGE)
    site.configure(f"""
        jobs = {{ lease = 2, sweep_every = 0.2 }}

        [upstreams.bank]
        url = "{upstream.url}"
        pipeline = ["breaker", "stages.freeze"]
        relay.delivery = {{ delay = 0 }}
    """)
    upstream.script("*", Reply(200))
    mark = site.folder / "attempt-ended"
    first, shell = start_worker(site, env={"FREEZE": str(mark)}), Shell(site)
    sender = sender_of(first)
    ids = shell.deliver("bank", "PUT", "/balance", count=3)
    eventually(lambda: sender.status() == psutil.STATUS_STOPPED, 60)
    first.freeze()  # Otherwise the worker would replace its sender.

    start_worker(site)
    shell.wait_for(delivered=3)
    sender.resume()

    eventually(mark.exists, 60)
    assert keys(upstream.calls()) == ids
    assert shell.history(ids[0]) == ["delivered", "uncertain", "accepted"]
