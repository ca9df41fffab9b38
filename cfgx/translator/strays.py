"""What a reader can tell of a setting that its framework does not have."""

from typing import NamedTuple


class StraySetting(NamedTuple):
    """A name that the framework does not know: a misspelling, or a fork's or the train script's own."""

    nearest: str | None = None
    """The framework's setting that is most like it."""
    is_misspelling: bool = False
    """Whether the author can have meant nothing but `nearest`, so that a fix may rename it."""
    is_refused: bool = False
    """Whether the framework would stop at it, so that it cannot be the train script's own."""
