import pytest

from cache_app.data import failures
from health.results import describe
from outbound.causes import Phase
from outbound.wire.failures import Kind, translate
from seawall.models import AuditRecord
from seawall.services.calls import summary


def audited(text):
    AuditRecord.add(text, "test.act", text)
    return AuditRecord.objects.first()


def failed_call(text):
    return str(translate(OSError(0, text), Kind.OTHER, "api", Phase.CONNECT)).removesuffix(").")


SHORTENERS = {
    "a health check's detail": lambda text: describe(ValueError(text)),
    "a service's error": lambda text: summary(ValueError(text)),
    "a loader's error": lambda text: str(failures.rebuild(failures.describe(ValueError(text)))),
    "an outbound call's error": failed_call,
    "an audit record's actor": lambda text: audited(text).actor,
    "an audit record's target": lambda text: audited(text).target,
}


@pytest.mark.parametrize("shown", SHORTENERS.values(), ids=SHORTENERS)
def test_text_ends_in_dots_only_if_it_was_cut(db, shown):
    assert shown("short").endswith("short")
    assert shown("x" * 2000).endswith("x...")
