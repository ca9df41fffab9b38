"""Regular expressions that are compiled at their first use, since a run needs few of a module's."""

import re
from functools import lru_cache
from typing import cast


class _LazyPattern:
    def __init__(self, pattern: str, flags: int) -> None:
        self.pattern, self._flags = pattern, flags

    def __getattr__(self, name: str) -> object:
        found = getattr(re.compile(self.pattern, self._flags), name)
        setattr(self, name, found)
        return found


def lazy_pattern(pattern: str, flags: int = 0) -> re.Pattern[str]:
    """As `re.compile`. Call the result's own methods: the functions of `re` do not take it."""
    return cast("re.Pattern[str]", _LazyPattern(pattern, flags))


@lru_cache(maxsize=32)
def occurs(pattern: str, text: str) -> bool:
    """For a search through a whole train script, which each of its launches would repeat."""
    return re.search(pattern, text) is not None
