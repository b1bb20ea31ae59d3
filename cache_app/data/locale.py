"""The active language and time zone, which Django keeps for each thread."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from datetime import tzinfo
from typing import NamedTuple, Self

from django.utils import timezone, translation


class Locale(NamedTuple):
    language: str | None
    zone: tzinfo

    @classmethod
    def current(cls) -> Self:
        return cls(translation.get_language(), timezone.get_current_timezone())

    @contextmanager
    def activated(self) -> Iterator[None]:
        # Activating a language loads its catalogs, which a site that never translates need not do.
        is_active = translation.get_language() == self.language
        with (
            nullcontext() if is_active else translation.override(self.language),
            timezone.override(self.zone),
        ):
            yield
