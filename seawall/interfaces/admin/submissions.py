"""Carries out each admin form once, however often the browser sends it."""

import json
import secrets
import time
from collections.abc import Callable
from datetime import timedelta

from django.contrib import messages
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.utils import timezone
from django.utils.crypto import salted_hmac

from seawall import cancellation
from seawall.models import Submission

KEEP = timedelta(hours=1)
MAX_WAIT = 15.0  # For the first submission to end.
ACTED = "seawall_acted"  # Set this attribute on a response that follows an action but is no redirect.
_SECRET = "_seawall_submission_secret"


def secret_of(request: HttpRequest) -> str:
    """Return 64 hexadecimal digits that only a repeat of this submission gets too. They are not stored."""
    return getattr(request, _SECRET, None) or secrets.token_hex(32)


def once(
    request: HttpRequest, view: Callable[[], HttpResponse], repeated: Callable[[], HttpResponse | None]
) -> HttpResponse:
    """Django masks the CSRF token afresh for each page, so two equal submissions come from one page.

    After a double click the browser shows only the second response, which `repeated` may supply.
    """
    if "csrfmiddlewaretoken" not in request.POST:
        return view()
    sent = json.dumps([request.get_full_path(), list(request.POST.lists())])
    digest = salted_hmac("seawall.submission", sent, algorithm="sha256").hexdigest()
    Submission.objects.filter(at__lt=timezone.now() - KEEP).delete()
    give_up_at = time.monotonic() + MAX_WAIT
    while True:
        first, is_new = Submission.objects.get_or_create(digest=digest)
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
        with cancellation.shield():
            if location:
                Submission.objects.filter(digest=digest).update(location=location)
            else:  # A question or an invalid form has changed nothing, so it may be sent again.
                first.delete()
