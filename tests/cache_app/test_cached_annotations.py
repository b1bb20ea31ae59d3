import sys

from cache_app import cached

SOURCE = """
@cached(ttl=60)
def price(sku: Missing) -> Missing:
    return [sku]
"""


def test_an_annotation_may_name_what_only_a_type_checker_imports():
    module = {"cached": cached, "__name__": __name__}
    exec(SOURCE if sys.version_info >= (3, 14) else f"from __future__ import annotations{SOURCE}", module)
    assert module["price"]("HUB") == ["HUB"]
    assert module["price"].key("HUB") == module["price"].key(sku="HUB") != module["price"].key("USB")
