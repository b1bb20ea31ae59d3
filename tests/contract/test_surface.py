from tests.contract.surface import PINNED, surface


def test_nothing_public_has_gone_or_changed():
    gone = set(PINNED.read_text().splitlines()) - set(surface())
    assert not gone, (
        "Programs are written against these, and the code or the manual has lost them. "
        "A signature may only gain optional parameters."
    )


def test_nothing_has_become_public_unnoticed():
    new = set(surface()) - set(PINNED.read_text().splitlines())
    assert not new, (
        "The manual shows these, so they must keep working. If so: python -m tests.contract.surface"
    )
