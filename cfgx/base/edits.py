"""An edit to a file's text, and the one way to apply several."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple


class TextEdit(NamedTuple):
    """Puts `new` in place of `text[start:end]` of the file at `path`."""

    path: str
    start: int
    end: int
    new: str


class OverlapError(Exception):
    """`edit` starts inside the text that another edit replaces."""

    def __init__(self, edit: TextEdit) -> None:
        super().__init__("two edits overlap")
        self.edit = edit


def splice(text: str, edits: Iterable[TextEdit]) -> str:
    """`text` with the edits made, whose offsets are all those of the unchanged text. Raises OverlapError.

    An edit that is given twice is made once. Insertions at one offset keep their order.
    """
    pieces, done = [], 0
    for edit in sorted(dict.fromkeys(edits), key=lambda edit: (edit.start, edit.end)):
        if edit.start < done:
            raise OverlapError(edit)
        pieces += [text[done : edit.start], edit.new]
        done = edit.end
    return "".join(pieces) + text[done:]


def splice_files(texts: Mapping[str, str], edits: Iterable[TextEdit]) -> dict[str, str]:
    """The new text of each file that an edit names. Raises OverlapError."""
    by_path: dict[str, list[TextEdit]] = {}
    for edit in edits:
        by_path.setdefault(edit.path, []).append(edit)
    return {path: splice(texts[path], own) for path, own in by_path.items()}
