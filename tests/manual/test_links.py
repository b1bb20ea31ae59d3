import re

import pytest

from tests.support.docs import PAGES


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


def test_the_readme_lists_every_page():
    assert {f"docs/{file.parent.name}/{page}" for page, file in PAGES.items() if page != "README.md"} <= set(
        links(PAGES["README.md"])
    )
