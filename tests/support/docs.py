"""The examples in the manual."""

import re

from tests.support.servers import CHECKOUT

INDEX = "docs/README.md"
FILES = [CHECKOUT / "README.md", *sorted((CHECKOUT / "docs").rglob("*.md"))]
# A page goes by its file's name, whatever its folder. Only the index shares its name with another page.
PAGES = {INDEX if file == CHECKOUT / INDEX else file.name: file for file in FILES}


def examples(page, language, section=None):
    """The code blocks of a page, or of its section with that title."""
    text = PAGES[page].read_text()
    if section is not None:
        text = text.split(f"\n## {section}\n")[1].split("\n## ")[0]
    return re.findall(rf"^```{language}\n(.*?)^```$", text, re.DOTALL | re.MULTILINE)
