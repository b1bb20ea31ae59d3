"""Tells the workers that a queue has work. While one such message is pending, no other is needed.

A flag in Redis holds the id of the latest message. The process that receives the message clears the flag
before it reads the queue, so it sees every job for which no message was sent.
"""

from collections.abc import Iterable
from contextlib import suppress
from uuid import uuid4

from jobs.celery.publishing import publisher
from jobs.models import Job, Priority
from seawall.redis import RedisDown, Script, redis_client

# In milliseconds.
FLAG_TTL = 3_600_000
RESEND_AFTER = 1000  # A message that has not been taken by then may be lost.

_SET = Script("""
    if redis.call('PTTL', KEYS[1]) > tonumber(ARGV[3]) then return 0 end
    redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])
    return 1
""")
_CLEAR = Script("return redis.call('GET', KEYS[1]) == ARGV[1] and redis.call('DEL', KEYS[1]) or 0")


def send(queue: str, priority: int) -> None:
    """`priority` only orders the message among plain Celery tasks. The database orders the jobs."""
    _send(queue, priority, RESEND_AFTER)


def send_for(jobs: Iterable[Job]) -> None:
    for queue, priority in _highest(jobs).items():
        send(queue, priority)


def send_again(queue: str, priority: int) -> None:
    """Wake a worker for the rest of a backlog, without starving plain Celery tasks.

    The message never goes ahead of those tasks, and it is not sent while another is pending, however old that
    is. Otherwise each long job would put one more message in front of them.
    """
    _send(queue, min(priority, Priority.NORMAL), FLAG_TTL)


def send_unless_pending(queue: str, priority: int) -> None:
    """Replace a message that Redis has lost along with its flag, or that could not be sent."""
    flags = [_flag(queue, each) for each in Priority.values if each >= min(priority, Priority.NORMAL)]
    with suppress(RedisDown):
        if not redis_client().call(lambda client: client.exists(*flags)):
            send(queue, priority)


def send_again_for(jobs: Iterable[Job]) -> None:
    for queue, priority in _highest(jobs).items():
        send_again(queue, priority)


def received(queue: str, priority: int, task_id: str) -> None:
    with suppress(RedisDown):
        redis_client().run(_CLEAR, [_flag(queue, priority)], [task_id])


def _send(queue: str, priority: int, resend_after: int) -> None:
    task_id = str(uuid4())
    with suppress(RedisDown):
        if not redis_client().run(
            _SET, [_flag(queue, priority)], [task_id, FLAG_TTL, FLAG_TTL - resend_after]
        ):
            return
    if not publisher().wake(queue, priority, task_id):
        received(queue, priority, task_id)  # No message is pending, so its flag must not hold back the next.


def _highest(jobs: Iterable[Job]) -> dict[str, int]:
    """The highest priority in each queue."""
    highest: dict[str, int] = {}
    for job in jobs:
        highest[job.queue] = max(job.priority, highest.get(job.queue, job.priority))
    return highest


def _flag(queue: str, priority: int) -> str:
    return f"{redis_client().prefix}jobs:woken:{queue}:{int(priority)}"
