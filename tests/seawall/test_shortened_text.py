import pytest
import requests

from cache_app.data import failures
from health.results import describe
from outbound.wire.failures import translate
from seawall.models import AuditRecord
from seawall.services.calls import summary


def audited(text):
    AuditRecord.add(text, "test.act", text)
    return AuditRecord.objects.first()


SHORTENERS = {
    "a health check's detail": lambda text: describe(ValueError(text)),
    "a service's error": lambda text: summary(ValueError(text)),
    "a loader's error": lambda text: str(failures.rebuild(failures.describe(ValueError(text)))),
    "an outbound call's error": lambda text: str(translate(requests.ConnectionError(text), "api")),
    "an audit record's actor": lambda text: audited(text).actor,
    "an audit record's target": lambda text: audited(text).target,
}


@pytest.mark.parametrize("shown", SHORTENERS.values(), ids=SHORTENERS)
def test_text_ends_in_dots_only_if_it_was_cut(db, shown):
    assert shown("short").endswith("short")
    assert shown("x" * 2000).endswith("x...")
