"""Tells the workers that a queue has work. One message that is still on its way serves for all of it.

A flag in Redis says that there is such a message. The process that takes the message clears the flag before
it looks at the queue, so it sees every job whose own message was left out.
"""

from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING

from jobs.celery.publishing import publisher
from jobs.states import Priority
from seawall.redis import RedisDown, Script, link

if TYPE_CHECKING:
    from jobs.models import Job

FLAG_LASTS = 1000  # In milliseconds. If the message is lost, this is how long it is still counted on.

_SET = Script("return redis.call('SET', KEYS[1], 1, 'NX', 'PX', ARGV[1])")
_CLEAR = Script("return redis.call('DEL', KEYS[1])")


def send(queue: str, priority: int) -> None:
    """The priority is the message's, among plain Celery tasks. Among jobs, the database decides."""
    with suppress(RedisDown):
        if not link().run(_SET, [_flag(queue, priority)], [FLAG_LASTS]):
            return
    publisher().wake(queue, priority)


def send_for(jobs: Iterable["Job"]) -> None:
    for queue, priority in _highest(jobs).items():
        send(queue, priority)


def send_again(queue: str, priority: int) -> None:
    """For the rest of a backlog. It never goes ahead of plain tasks, which urgent jobs would starve."""
    send(queue, min(priority, Priority.NORMAL))


def send_again_for(jobs: Iterable["Job"]) -> None:
    for queue, priority in _highest(jobs).items():
        send_again(queue, priority)


def taken(queue: str, priority: int) -> None:
    with suppress(RedisDown):
        link().run(_CLEAR, [_flag(queue, priority)])


def _highest(jobs: Iterable["Job"]) -> dict[str, int]:
    """The highest priority in each queue."""
    highest: dict[str, int] = {}
    for job in jobs:
        highest[job.queue] = max(job.priority, highest.get(job.queue, job.priority))
    return highest


def _flag(queue: str, priority: int) -> str:
    return f"{link().prefix}jobs:woken:{queue}:{int(priority)}"
