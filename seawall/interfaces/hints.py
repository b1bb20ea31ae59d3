"""Makes the commands that messages suggest work as they are printed."""

import os
import re

from seawall import packages

celery_app = "project"  # The value for `celery -A`. `jobs.celery.install` sets it.


def as_typed(text: str) -> str:
    """Rewrite `seawall …` and `celery -A project …` in backticks as this site's users type them."""
    if "`" not in text:
        return text
    program = os.environ.get("SEAWALL_COMMAND") or "seawall"
    if not packages.is_installed("project"):
        program, text = "python manage.py", text.replace("`seawall up` or ", "")
    elif os.environ.get("SEAWALL_DEMO_DIR"):
        program = f"{program} --demo"
    text = re.sub(r"`seawall (?!--demo)", lambda _: f"`{program} ", text)
    return text.replace("`celery -A project ", f"`celery -A {celery_app} ")
