"""What a process has seen of one cached view: what its middleware varies by, and why it is not stored."""

from collections import Counter
from collections.abc import Mapping

from cache_app import events
from cache_app.output.pages import vary_inputs

HIT, STALE, STORED = "hit", "stale", "stored"
REASONS = {
    "body": "Its requests have a body.",
    "cache-control": "Its Cache-Control header forbids it.",
    "cookie": "It sets a cookie.",
    "credentials": "Its callers have credentials. Add per_user=True or a scope.",
    "csp-nonce": "It uses a CSP nonce.",
    "csrf-token": "It uses a CSRF token.",
    "inner-drf-view": "It calls a DRF view, whose permissions a hit would skip. Cache that view instead.",
    "messages": "It adds or shows a message.",
    "nested": "It calls another cached view, whose entry is the one kept.",
    "request-id": "It shows the request's id.",
    "session": "It changes the session.",
    "size": "Its body is larger than max_size.",
    "status": "Its status is not one of its statuses.",
    "streaming": "It streams its body.",
    "vary": "It has Vary: *, or goes through all of the request's headers.",
    "vary-miss": "What it reads from the request keeps changing.",
    "view": "It calls keep_private() or skip_store().",
}
# A view that is stored as a rule meets these now and then, so one of them says little.
_OCCASIONAL, _PATIENCE = frozenset({"body", "credentials", "status"}), 10


class ViewHistory:
    def __init__(self) -> None:
        # The headers in `Vary` after all middleware has run. None until a response has got that far.
        self.varies_by: frozenset[str] | None = None
        self._latest_vary: str | None = None
        self._outcomes: Counter[tuple[str, str]] = Counter()

    def note_final(self, headers: Mapping[str, str]) -> None:
        if (vary := headers.get("Vary", "")) != self._latest_vary:
            self.varies_by = frozenset(vary_inputs(headers)).union(self.varies_by or ())
            self._latest_vary = vary

    def note(self, view: str, outcome: str) -> None:
        events.page_answered(view=view, outcome=outcome)
        seen = self._outcomes
        seen[view, outcome] += 1
        is_due = seen[view, outcome] == (_PATIENCE if outcome in _OCCASIONAL else 1)
        if is_due and outcome in REASONS and not any(seen[view, it] for it in (HIT, STALE, STORED)):
            events.page_never_stored(view=view, why=outcome, reason=REASONS[outcome])
