import re

import pytest

from tests.support.docs import FILES, INDEX, PAGES


def prose(file):
    return re.sub(r"^```.*?^```$", "", file.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors(file):
    titles = re.findall(r"^#+ (.+)", prose(file), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def links(file):
    return [link for link in re.findall(r"\]\(([^)]+)\)", prose(file)) if "://" not in link]


@pytest.mark.parametrize("page", PAGES)
def test_every_link_leads_somewhere(page):
    def is_broken(link):
        name, _, anchor = link.partition("#")
        target = PAGES[page].parent / name if name else PAGES[page]
        return not target.exists() or (anchor and anchor not in anchors(target))

    assert list(filter(is_broken, links(PAGES[page]))) == []


def test_the_index_lists_every_page():
    listed = {PAGES[INDEX].parent / link for link in links(PAGES[INDEX])}
    assert set(FILES) - listed == {PAGES["README.md"], PAGES[INDEX]}


def test_no_two_pages_share_a_name():
    assert list(PAGES.values()) == FILES
