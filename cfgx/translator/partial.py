"""A value of a command line that is known only in part."""

from __future__ import annotations

from collections.abc import Sequence

from cfgx.syntax.shell import Word


class Partial(str):
    """The text of a value with unknown parts, which show as `${NAME}`."""

    words: list[Word]

    def __new__(cls, text: str, words: Sequence[Word] = ()) -> Partial:
        partial = super().__new__(cls, text)
        partial.words = list(words)
        return partial
