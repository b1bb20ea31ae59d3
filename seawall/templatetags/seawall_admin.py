import re

from django import template
from django.utils.html import escape
from django.utils.safestring import SafeString, mark_safe

from seawall.interfaces.hints import as_typed

register = template.Library()


@register.filter
def with_code(text: str) -> SafeString:
    """Sets what is between backticks as code."""
    return mark_safe(re.sub(r"`([^`]+)`", r"<code>\1</code>", escape(as_typed(text))))
