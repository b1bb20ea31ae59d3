"""The admin's login, with a limit on attempts. They are stored in the database, so it holds without Redis."""

import ipaddress
import logging
import math
import unicodedata
from datetime import timedelta

from django.contrib import admin
from django.contrib.admin.forms import AdminAuthenticationForm
from django.contrib.auth.decorators import login_not_required
from django.db import transaction
from django.db.models import Q
from django.http import HttpRequest, HttpResponse
from django.template.response import TemplateResponse
from django.utils import timezone
from django.utils.crypto import salted_hmac
from django.views.decorators.cache import never_cache
from django.views.decorators.csrf import csrf_protect

from dashboard.models import LoginAttempt
from seawall.telemetry.events import Event

WINDOW = timedelta(minutes=5)
MAX_FOR_NAME_AT_ADDRESS = 5
MAX_FOR_ADDRESS = 20
MAX_FOR_NAME = 50  # Higher than the others, so that one address cannot lock a person out everywhere.

# Neither event includes the user name, because people sometimes type their password into that field.
failed = Event("login.failed", "A login from {address} failed")
throttled = Event("login.throttled", "A login from {address} was refused: too many failed", logging.WARNING)


@transaction.non_atomic_requests
@login_not_required
@never_cache
@csrf_protect
def throttled_login(request: HttpRequest) -> HttpResponse:
    if request.method not in {"POST", "PUT"}:
        return admin.site.login(request)
    LoginAttempt.objects.filter(at__lte=timezone.now() - WINDOW).delete()
    # Store the attempt before counting, so that concurrent attempts count each other.
    attempt = LoginAttempt.objects.create(name=_name(request), address=_address(request))
    if wait := _wait(attempt):
        attempt.delete()  # Otherwise each early retry would extend the lockout.
        throttled(address=attempt.address)
        return _refusal(request, wait)
    response = admin.site.login(request)
    if response.status_code == 302:
        LoginAttempt.objects.filter(name=attempt.name, address=attempt.address).delete()
    else:
        failed(address=attempt.address)
    return response


def _wait(attempt: LoginAttempt) -> int:
    """Return the seconds until this attempt would be within every limit, or 0 if it is now."""
    name, address = Q(name=attempt.name), Q(address=attempt.address)
    limits = [(name & address, MAX_FOR_NAME_AT_ADDRESS), (address, MAX_FOR_ADDRESS), (name, MAX_FOR_NAME)]
    others = LoginAttempt.objects.exclude(pk=attempt.pk).order_by("-at").values_list("at", flat=True)
    blocking = [at for matching, limit in limits for at in others.filter(matching)[limit - 1 : limit]]
    return max(1, math.ceil((max(blocking) + WINDOW - attempt.at).total_seconds())) if blocking else 0


def _name(request: HttpRequest) -> str:
    """Hash the user name, after normalising it as Django's login form does."""
    name = unicodedata.normalize("NFKC", request.POST.get("username", "").strip()[:300])
    return salted_hmac("seawall.login", name, algorithm="sha256").hexdigest()


def _address(request: HttpRequest) -> str:
    try:
        address = ipaddress.ip_address(request.META.get("REMOTE_ADDR", ""))
    except ValueError:  # A client on a Unix socket has no address.
        return "an unknown address"
    if isinstance(address, ipaddress.IPv4Address):
        return str(address)
    # An IPv6 subscriber controls a whole /64, so that counts as one address.
    return str(address.ipv4_mapped or ipaddress.IPv6Network((int(address), 64), strict=False))


def _refusal(request: HttpRequest, wait: int) -> HttpResponse:
    context = admin.site.each_context(request) | {
        "title": "Log in",
        "form": AdminAuthenticationForm(request),
        "app_path": request.get_full_path(),
        "next": request.POST.get("next", ""),
        "minutes": math.ceil(wait / 60),
    }
    page = "admin/seawall_dashboard/login_throttled.html"
    return TemplateResponse(request, page, context, status=429, headers={"Retry-After": str(wait)})
