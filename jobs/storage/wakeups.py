"""Tells the workers that a queue has work. One message that is still on its way serves for all of it.

A flag in Redis names the latest such message. The process that takes that message clears the flag before it
looks at the queue, so it sees every job whose own message was left out.
"""

from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING
from uuid import uuid4

from jobs.celery.publishing import publisher
from jobs.states import Priority
from seawall.redis import RedisDown, Script, redis_client

if TYPE_CHECKING:
    from jobs.models import Job

# In milliseconds.
FLAG_LASTS = 3_600_000
RESEND_AFTER = 1000  # A message that has not been taken by then may be lost.

_SET = Script("""
    if redis.call('PTTL', KEYS[1]) > tonumber(ARGV[3]) then return 0 end
    redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])
    return 1
""")
_CLEAR = Script("return redis.call('GET', KEYS[1]) == ARGV[1] and redis.call('DEL', KEYS[1]) or 0")


def send(queue: str, priority: int) -> None:
    """The priority is the message's, among plain Celery tasks. Among jobs, the database decides."""
    _send(queue, priority, RESEND_AFTER)


def send_for(jobs: Iterable["Job"]) -> None:
    for queue, priority in _highest(jobs).items():
        send(queue, priority)


def send_again(queue: str, priority: int) -> None:
    """For the rest of a backlog, which must not starve plain tasks.

    So it never goes ahead of them, and it is left out however long the latest message has been waiting.
    Otherwise each long job would leave one more message in their way.
    """
    _send(queue, min(priority, Priority.NORMAL), FLAG_LASTS)


def send_again_for(jobs: Iterable["Job"]) -> None:
    for queue, priority in _highest(jobs).items():
        send_again(queue, priority)


def taken(queue: str, priority: int, task_id: str) -> None:
    with suppress(RedisDown):
        redis_client().run(_CLEAR, [_flag(queue, priority)], [task_id])


def _send(queue: str, priority: int, resend_after: int) -> None:
    task_id = str(uuid4())
    with suppress(RedisDown):
        if not redis_client().run(
            _SET, [_flag(queue, priority)], [task_id, FLAG_LASTS, FLAG_LASTS - resend_after]
        ):
            return
    publisher().wake(queue, priority, task_id)


def _highest(jobs: Iterable["Job"]) -> dict[str, int]:
    """The highest priority in each queue."""
    highest: dict[str, int] = {}
    for job in jobs:
        highest[job.queue] = max(job.priority, highest.get(job.queue, job.priority))
    return highest


def _flag(queue: str, priority: int) -> str:
    return f"{redis_client().prefix}jobs:woken:{queue}:{int(priority)}"
