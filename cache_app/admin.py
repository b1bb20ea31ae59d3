from collections.abc import Callable
from typing import Any

from django import forms
from django.contrib import admin, messages
from django.core.exceptions import BadRequest
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect

from cache_app import operations
from cache_app.data.keys import MAX_TAG_LENGTH
from cache_app.models import Cache
from seawall.errors import SeawallError
from seawall.formatting import plural, shorten, span
from seawall.interfaces.admin import PageAdmin

MAX_TAGS = 100
MAX_NAMED = 5

_RELOADED = "What is removed is loaded again when it is next asked for."


class TagsForm(forms.Form):
    tags = forms.CharField(
        widget=forms.Textarea({"rows": 3}),
        max_length=MAX_TAGS * operations.MAX_URL_LENGTH,
        label="Tags or relay URLs",
        help_text="One on each line. Letter case matters. A URL that ends in /* covers all paths beneath it.",
    )

    def clean_tags(self) -> list[str]:
        tags = sorted({line.strip() for line in self.cleaned_data["tags"].splitlines()} - {""})
        if len(tags) > MAX_TAGS or any(
            len(it) > MAX_TAG_LENGTH and not operations.resolve(it) for it in tags
        ):
            raise forms.ValidationError(f"Give up to {MAX_TAGS} tags of up to {MAX_TAG_LENGTH} characters.")
        return tags


class KeyForm(forms.Form):
    key = forms.CharField(
        label="Key or relay URL",
        max_length=operations.MAX_URL_LENGTH,
        help_text="Its value is never shown: it may be private.",
    )


@admin.register(Cache)
class CacheAdmin(PageAdmin):
    def page_view(self, request: HttpRequest) -> HttpResponse:
        action = request.POST.get("action")
        tags = TagsForm(request.POST if action == "invalidate" else None)
        may_look_up = "key" in request.GET and self.has_operate_permission(request)
        lookup = KeyForm(request.GET if may_look_up else None)
        if request.method == "POST" and (not tags.is_bound or tags.is_valid()):
            try:
                return self._act(request, action, tags, lookup)
            except operations.CacheUnreachable as error:
                self.message_user(request, f"Only this process has done so. {error}", messages.ERROR)
        try:
            stats, uncached = operations.stats(), operations.uncached_views()
        except operations.CacheUnreachable:
            stats, uncached = None, []
        context = {
            "stats": stats,
            "uncached": uncached,
            "tags": tags,
            "lookup": lookup,
            "entry": _entry(lookup),
        }
        return self.render(request, "page", "Cache", **context)

    def _act(self, request: HttpRequest, action: str | None, tags: TagsForm, lookup: KeyForm) -> HttpResponse:
        operation: Callable[[str], dict[str, Any]]
        if action == "invalidate":
            names = tags.cleaned_data["tags"]
            what = _counted(names)
            effect = "Every entry with one of these tags is removed."
            if any(map(operations.resolve, names)):
                effect = "Every read of these paths is removed, whatever its query, as is each tag's entry."
            operation, done = lambda actor: operations.invalidate(names, actor), "Invalidated"
        elif action == "delete" and lookup.is_valid():
            names = [lookup.cleaned_data["key"]]
            what, effect = "the entry", "It is removed from every process."
            operation, done = lambda actor: operations.delete(names, actor), "Deleted"
        elif action == "clear":
            names, what = [], "the cache"
            effect = "Every entry is removed, with the stale copies that stand in while an upstream fails."
            operation, done = operations.clear, "Cleared"
        else:
            raise BadRequest("There is no such action.")
        if "confirmed" not in request.POST:
            question = f"{action.capitalize()} {what}?"
            return self.confirm(request, question, action, f"{effect} {_RELOADED}", names)
        if unmatched := operation(request.user.get_username()).get("unmatched"):
            self.message_user(request, _nothing_cached(unmatched), messages.WARNING)
            what = _counted([name for name in names if name not in unmatched])
        if what:
            self.message_user(request, f"{done} {what}.", messages.SUCCESS)
        return HttpResponseRedirect(request.path)


def _counted(names: list[str]) -> str:
    urls = sum(bool(operations.resolve(name)) for name in names)
    counts = {"relay URL": urls, "tag": len(names) - urls}
    return " and ".join(plural(count, noun) for noun, count in counts.items() if count)


def _nothing_cached(names: list[str]) -> str:
    shown = ", ".join(shorten(name.partition("?")[0], 80) for name in names[:MAX_NAMED])
    more = f" and {len(names) - MAX_NAMED} more" if len(names) > MAX_NAMED else ""
    wildcards = " The only wildcard is a last /* in a relay URL." if any("*" in it for it in names) else ""
    return f"Nothing was cached for {shown}{more}. Check the spelling.{wildcards}"


def _entry(lookup: KeyForm) -> dict[str, Any] | None:
    if not lookup.is_valid():
        return None
    try:
        entry = operations.inspect(lookup.cleaned_data["key"])
    except (SeawallError, ValueError) as error:
        lookup.add_error("key", str(error))
        return None
    return entry | {name: span(entry[name]) for name in ("age", "fresh_for", "kept_for")}
