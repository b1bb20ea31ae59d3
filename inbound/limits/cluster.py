"""A concurrency limit across processes: a queue in Redis, whose first `permits` members may run."""

import hashlib
import secrets
import threading
import time
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress

from seawall.cancellation import waiting
from seawall.limits.patience import Patience
from seawall.processes.state import per_process, start_thread
from seawall.redis import RedisDown, Script, pubsub, redis_client

TOPIC = "inbound.limit"
# The slots of a process that has died are freed after this many seconds.
LEASE = 5.0
# Waiters also poll, in case a release message is lost or a lease has run out.
POLL_EVERY = 0.2

# KEYS: the queue, by arrival; the leases, by expiry. ARGV: token, action, slots, lease, channel, message.
# Returns the token's position, or -1 if the queue is full.
_SCRIPT = Script(
    """
local queue, leases, token, action = KEYS[1], KEYS[2], ARGV[1], ARGV[2]
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
if action == 'leave' then
  redis.call('ZREM', leases, token)
  if redis.call('ZREM', queue, token) == 1 and redis.call('EXISTS', queue) == 1 then
    redis.call('PUBLISH', ARGV[5], ARGV[6])
  end
  return -1
end
for _, other in ipairs(redis.call('ZRANGE', queue, 0, -1)) do
  if other ~= token and (tonumber(redis.call('ZSCORE', leases, other)) or 0) < now then
    redis.call('ZREM', queue, other)
    redis.call('ZREM', leases, other)
  end
end
if not redis.call('ZSCORE', queue, token) then
  if action == 'wait' and redis.call('ZCARD', queue) >= tonumber(ARGV[3]) then return -1 end
  local last = tonumber(redis.call('ZRANGE', queue, -1, -1, 'WITHSCORES')[2]) or 0
  -- A request that is running already, and whose slot Redis has lost, goes to the front.
  redis.call('ZADD', queue, action == 'run' and 0 or last + 1, token)
end
redis.call('ZADD', leases, now + ARGV[4], token)
redis.call('PEXPIRE', queue, ARGV[4])
redis.call('PEXPIRE', leases, ARGV[4])
return redis.call('ZRANK', queue, token)
"""
)


class ClusterSlot:
    """One request's slot in the queue. Whatever happens after `ask`, call `leave`."""

    def __init__(self, name: str, permits: int, queue: int) -> None:
        self.limit_id = hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()[:32]
        self.moved: Future[None] = Future()
        self._permits = permits
        self._slots = permits + queue
        self._token = secrets.token_hex(8)
        self._running = self._is_next = self._left = False
        self._lock = threading.Lock()

    def ask(self) -> bool | None:
        """True if it may run, False if it must wait, None if the queue is full. Raises `RedisDown`."""
        renewer().slots.add(self)
        self.moved = Future()
        position = self._send("wait")
        self._running, self._is_next = 0 <= position < self._permits, position == self._permits
        return None if position < 0 else self._running

    def wait(self, until: float, patience: Patience) -> bool:
        """Whether its turn came in time. Raises `RedisDown`.

        The queue in Redis is always served in order. So while callers are giving up, a waiter leaves it as
        soon as it is at risk, and those behind it start in time. The first waiter stays.
        """
        arrived = time.monotonic()
        while (left := until - time.monotonic()) > 0:
            waiting.wait(self.moved, min(left, POLL_EVERY))
            if (turn := self.ask()) is not False:
                return bool(turn)
            if patience.is_known(now := time.monotonic()):
                patience.note_still_here(now, now - arrived)
                if not self._is_next and patience.is_universal(now) and patience.is_at_risk(now - arrived):
                    break
        return False

    def count_as_running(self) -> None:
        self._running = True

    def renew(self) -> None:
        with self._lock, suppress(RedisDown):  # The lock keeps a renewal from following the release.
            if self._running and not self._left:
                self._send("run")

    def leave(self) -> None:
        renewer().slots.discard(self)
        with self._lock, suppress(RedisDown):  # The lease runs out by itself.
            self._left = True
            self._send("leave")

    def _send(self, action: str) -> int:
        keys = [f"{redis_client().prefix}limit:1:{self.limit_id}:{part}" for part in ("line", "leases")]
        message = f"{TOPIC} {self.limit_id}"
        arguments = (self._token, action, self._slots, int(LEASE * 1000), pubsub().channel, message)
        return int(redis_client().run(_SCRIPT, keys, arguments))


class LeaseRenewer:
    """Renews the leases of this process's running requests, and wakes its waiting ones."""

    def __init__(self) -> None:
        self.slots: set[ClusterSlot] = set()
        self._closed = threading.Event()
        pubsub().subscribe(TOPIC, self._on_release, on_gap=lambda: None)
        start_thread("limits", self._run)

    def close(self) -> None:
        self._closed.set()

    def _on_release(self, payload: bytes) -> None:
        for slot in self.slots.copy():
            if slot.limit_id == payload.decode():
                with suppress(InvalidStateError):
                    slot.moved.set_result(None)

    def _run(self) -> None:
        while not self._closed.wait(LEASE / 5):
            for slot in self.slots.copy():
                slot.renew()


renewer = per_process(LeaseRenewer)
