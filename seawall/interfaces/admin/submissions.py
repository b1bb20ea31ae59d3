"""Carries out each admin form once, however often the browser sends it."""

import json
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta

from django.contrib import messages
from django.db import OperationalError
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.utils import timezone
from django.utils.crypto import salted_hmac

from seawall import cancellation
from seawall.models import Submission
from seawall.sql.write_queue import is_busy, waiting_at_most

KEEP = timedelta(hours=1)
MAX_WAIT = 15.0  # How long a repeat waits for the first submission to end.
MAX_LOCK_WAIT = 5.0
ACTED = "seawall_acted"  # Set this attribute on a response that follows an action but is no redirect.
_SECRET = "_seawall_submission_secret"


class Busy(Exception):
    """The database is locked, and the form has not been looked at."""


def secret_of(request: HttpRequest) -> str:
    """Return 64 hexadecimal digits that only a repeat of this submission gets too. They are not stored."""
    return getattr(request, _SECRET, None) or secrets.token_hex(32)


def once(
    request: HttpRequest, view: Callable[[], HttpResponse], repeated: Callable[[], HttpResponse | None]
) -> HttpResponse:
    """Call `view`, unless the same form has been submitted before.

    Django masks the CSRF token afresh for each page, so two equal submissions come from one page.

    After a double click the browser shows only the second response, which `repeated` may supply.
    """
    if "csrfmiddlewaretoken" not in request.POST:
        return view()
    sent = json.dumps([request.get_full_path(), list(request.POST.lists())])
    digest = salted_hmac("seawall.submission", sent, algorithm="sha256").hexdigest()
    give_up_at = time.monotonic() + MAX_WAIT
    while True:
        first, is_new = _find_or_add(digest)
        # With the row's time in it, a form that is sent again after KEEP cannot bring an old secret back.
        seed = json.dumps([sent, str(request.user.pk), first.at.timestamp()])
        setattr(
            request, _SECRET, salted_hmac("seawall.submission.secret", seed, algorithm="sha256").hexdigest()
        )
        if is_new:
            break
        if first.location and (page := repeated()):
            return page
        if first.location or time.monotonic() > give_up_at:
            messages.info(request, "That form was sent twice, and the second time changed nothing.")
            return HttpResponseRedirect(first.location or request.get_full_path())
        cancellation.sleep(0.05)
    location = ""
    try:
        response = view()
        location = response.get("Location", request.get_full_path() if hasattr(response, ACTED) else "")
        return response
    finally:
        with cancellation.shield(), suppress(Busy), _writing():  # This must not hide what the view did.
            if location:
                Submission.objects.filter(digest=digest).update(location=location)
            else:  # A question or an invalid form has changed nothing, so it may be sent again.
                first.delete()


def _find_or_add(digest: str) -> tuple[Submission, bool]:
    with _writing():
        Submission.objects.filter(at__lt=timezone.now() - KEEP).delete()
        return Submission.objects.get_or_create(digest=digest)


@contextmanager
def _writing() -> Iterator[None]:
    try:
        with waiting_at_most(MAX_LOCK_WAIT):
            yield
    except OperationalError as error:
        if is_busy(error):
            raise Busy from error
        raise
