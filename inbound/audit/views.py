"""The project's own views that have no deadline of their own."""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from inbound.audit.findings import Finding, Kind
from inbound.deadlines import Deadline
from seawall.config import config
from seawall.http.layers import view_class
from seawall.http.routes import routes


def without_deadline(roots: Sequence[Path]) -> Iterator[Finding]:
    seen = set()
    for route in routes():
        module = sys.modules.get((view_class(route.callback) or route.callback).__module__)
        file = Path(getattr(module, "__file__", None) or "/").resolve()
        if not any(file.is_relative_to(root) for root in roots):
            continue
        methods: dict[Kind, list[str]] = {}
        for method, layers in route.layers().items():
            own = [layer for layer in layers if isinstance(layer, Deadline)]
            if not own or own[-1].limit is None:
                methods.setdefault(Kind.DEADLINE_OFF if own else Kind.DEADLINE_INHERITED, []).append(method)
        for kind, names in methods.items():
            if (kind, route.name, *names) not in seen:  # A router lists each view again with a format suffix.
                seen.add((kind, route.name, *names))
                which = "" if names == ["*"] else f"{', '.join(names)} "
                default = f"the default {config().server.deadline:g} s"
                state = "no deadline" if kind is Kind.DEADLINE_OFF else default
                yield Finding(kind, route.name, f"{which}{route.pattern} has {state}")
