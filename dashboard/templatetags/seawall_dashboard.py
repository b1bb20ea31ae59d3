"""Template tags that render the overview. Being tags, they work with any `AdminSite`."""

from contextlib import suppress
from typing import Any

from django import template
from django.contrib.auth import get_user_model
from django.contrib.auth.models import Group
from django.http import HttpRequest
from django.urls import NoReverseMatch, reverse
from django.utils import timezone

from dashboard import charts, overview
from seawall import packages
from seawall.formatting import RECENT_TEXT, span
from seawall.models import AuditRecord
from seawall.operators import is_operator
from seawall.panels import Level, Panel, admin_url
from seawall.telemetry.counter_store import DAY, HOUR, MINUTES

register = template.Library()

REFRESH_EVERY = 5  # Seconds.
MAX_TROUBLES = 6  # Any further ones are collapsed.
MAX_ROWS = 10
LATEST_ACTIONS = 5

_SPANS = {MINUTES: "10 minutes", HOUR: "Hour", DAY: "Day"}
# The menu's headings, and the models under each. Any other page goes under the last.
_MENU = {
    "Traffic": ["upstream", "delivery", "backlog", "cache"],
    "Webhooks": ["webhook", "endpoint"],
    "Work": ["job", "queue", "schedule"],
    "Access": ["token", "user", "group"],
    "Site": ["healthcheck", "auditrecord"],
}
_SHORT_NAMES = {"webhook": "Received", "endpoint": "Endpoints"}  # Their heading says the rest.


@register.filter
def shows_overview(request: HttpRequest) -> bool:
    """Only operators see it, and only on the site index. Each app's index shares the same template."""
    match = getattr(request, "resolver_match", None)
    return match is not None and match.url_name == "index" and is_operator(request.user)


@register.inclusion_tag("admin/seawall_dashboard/home/page.html")
def seawall_overview(request: HttpRequest, app_list: list[dict[str, Any]]) -> dict[str, Any]:
    asked = request.GET.get("span", "").strip().lower()
    shown = next((each for each in _SPANS if each.name == asked), MINUTES)
    status = overview.collect()
    history = status.history if shown is MINUTES else overview.history_of(shown)
    drawn = [chart for panel in status.panels.values() for chart in panel.charts]
    return {
        "overview": status,
        "troubles": status.troubles[:MAX_TROUBLES],
        "folded": status.troubles[MAX_TROUBLES:],
        "lately": RECENT_TEXT,
        "spans": [(each.name, label, each is shown) for each, label in _SPANS.items()],
        "step": span(shown.step),
        "charts": history and [charts.draw(chart, history, shown) for chart in drawn],
        "tables": [_table(name, panel) for name, panel in status.panels.items() if panel.rows or panel.empty],
        "actions": AuditRecord.objects.all()[:LATEST_ACTIONS],
        "actions_url": admin_url("seawall_auditrecord_changelist"),
        "other_apps": [app for app in app_list if not _is_ours(app)],
        "now": timezone.now(),
        "refresh_every": REFRESH_EVERY,
    }


@register.simple_tag(takes_context=True)
def seawall_menu(context: template.Context) -> dict[str, list[dict[str, Any]]]:
    """Seawall's pages that this user may see, by heading. A heading with no page is left out."""
    apps = context.get("available_apps") or ()
    listed = [(app, page) for app in apps for page in app["models"] if page["admin_url"]]
    pages = {page["object_name"].lower(): page for app, page in listed if _is_ours(app)}
    if not pages:
        return {}
    accounts = {get_user_model(): "user", Group: "group"}
    pages |= {accounts[page["model"]]: page for _, page in listed if page.get("model") in accounts}
    path = context["request"].path if "request" in context else ""
    if path and is_operator(context["request"].user):
        with suppress(NoReverseMatch):
            pages["api"] = {"name": "API", "admin_url": reverse("seawall_openapi:docs")}
    links = {
        key: page
        | {"name": _SHORT_NAMES.get(key, page["name"]), "current": path.startswith(page["admin_url"])}
        for key, page in pages.items()
    }
    menu = {heading: [links.pop(key) for key in keys if key in links] for heading, keys in _MENU.items()}
    menu["Site"] += links.values()
    return {heading: own for heading, own in menu.items() if own}


def _is_ours(app: dict[str, Any]) -> bool:
    return packages.is_our_label(app["app_label"])


def _table(name: str, panel: Panel) -> dict[str, Any]:
    rows = sorted(panel.rows, key=lambda row: -max((each.level or Level.OK).rank for each in row.values()))
    flower = _flower_url() if panel.flower else None
    return {
        "name": name,
        "panel": panel,
        "flower": flower and f"{flower}/{panel.flower}",
        "rows": rows[:MAX_ROWS],
        "more": max(0, len(rows) - MAX_ROWS),
    }


def _flower_url() -> str | None:
    from jobs.config import config  # A site may leave that app out, and then no panel links to Flower.

    return config().jobs.flower_url
