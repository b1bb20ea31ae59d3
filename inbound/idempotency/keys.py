"""The keys' rows. A response is stored in the transaction of its view's writes: both happen, or neither."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any

from django.db import DatabaseError, IntegrityError, OperationalError, connections, transaction
from django.utils import timezone

from inbound.idempotency.fingerprints import VERSION
from inbound.models import IdempotencyKey
from seawall import cancellation
from seawall.sql import commits

# Without advisory locks, a row says that a request is in progress, and a crash leaves it for this long.
CLAIM_DURATION = 10
PRUNE_EVERY = 60
PRUNE_BATCH = 1000


class InProgress(Exception):
    """Another request has the key."""


@contextmanager
def _housekeeping() -> Iterator[None]:
    """For Seawall's own writes, which are not cancelled, may fail, and do not lift the deadline."""
    with cancellation.shield(), commits.reporting_to(None), suppress(DatabaseError):
        yield


class Keys:
    def __init__(self, using: str) -> None:
        self._using = using
        self._prune_at = 0.0

    @property
    def _rows(self) -> Any:
        return IdempotencyKey.objects.using(self._using)

    def find(self, digest: str) -> IdempotencyKey | None:
        found: IdempotencyKey | None = self._rows.filter(pk=digest, expires_at__gt=timezone.now()).first()
        return found

    @contextmanager
    def exclusively(self, digest: str, fingerprint: str) -> Iterator[IdempotencyKey | None]:
        """A transaction that no other request with the key is in. Gives its stored response, if any.

        Raises `InProgress` instead of waiting.
        """
        connection = connections[self._using]
        if connection.vendor == "postgresql":
            with transaction.atomic(self._using):
                with connection.cursor() as cursor:  # The lock ends with the transaction, even in a crash.
                    cursor.execute("SELECT pg_try_advisory_xact_lock(%s)", [int(digest[:15], 16)])
                    if not cursor.fetchone()[0]:
                        raise InProgress
                yield self._finished(digest)
            return
        claim = self._claim(digest, fingerprint)
        try:
            with transaction.atomic(self._using):
                # The claim is advisory. The row lock that this write takes is what excludes others.
                self._rows.filter(pk=digest).update(digest=digest)
                yield self._finished(digest)
        finally:
            with _housekeeping():  # If this fails, the claim runs out by itself.
                claim.delete()

    def store(self, digest: str, **fields: Any) -> None:
        with cancellation.shield():  # The view has finished, and its work is worth keeping.
            self._rows.filter(pk=digest).delete()
            try:
                self._rows.create(digest=digest, version=VERSION, **fields)
            except IntegrityError:  # Our snapshot is older than another request's commit.
                raise InProgress from None

    def prune(self) -> None:
        """Delete expired keys during requests, so that the table stays bounded without a scheduled job."""
        if time.monotonic() < self._prune_at:
            return
        self._prune_at = time.monotonic() + PRUNE_EVERY
        expired = self._rows.filter(expires_at__lte=timezone.now())
        with _housekeeping():
            batch = list(expired.values_list("pk", flat=True)[:PRUNE_BATCH])
            if batch and expired.filter(pk__in=batch).delete()[0] == PRUNE_BATCH:
                self._prune_at = 0

    def _claim(self, digest: str, fingerprint: str) -> Any:
        """Returns the query that finds this claim for as long as it is unfinished."""
        now = timezone.now()
        until = now + timedelta(seconds=CLAIM_DURATION)
        claim = {"fingerprint": fingerprint, "version": VERSION, "expires_at": until}
        try:
            with commits.reporting_to(None):  # This is not yet the write that the caller asked for.
                expired = self._rows.filter(pk=digest, expires_at__lte=now)
                if not expired.update(status=None, inputs=None, headers=[], body=None, **claim):
                    row, created = self._rows.get_or_create(pk=digest, defaults=claim)
                    if not created and row.status is None:
                        raise InProgress
        except OperationalError:
            # SQLite has one lock for all writers, and the request with this key may be holding it.
            if self._rows.filter(pk=digest, status=None).exists():
                raise InProgress from None
            raise
        return self._rows.filter(pk=digest, status=None, **claim)

    def _finished(self, digest: str) -> IdempotencyKey | None:
        return row if (row := self.find(digest)) is not None and row.status is not None else None
