"""Changes to a job as new texts for its files. Nothing is written here."""

from __future__ import annotations

import os
from collections.abc import Iterable

from cfgx.base.edits import OverlapError, TextEdit, splice_files
from cfgx.base.files import Files
from cfgx.base.findings import CfgxError
from cfgx.base.values import Position
from cfgx.editing.changes import CannotEdit, Migrate, Replace, SettingChange
from cfgx.editing.editor import Editor
from cfgx.editing.spans import line_offsets
from cfgx.translator.reading import Reading


def apply_changes(reading: Reading, changes: Iterable[SettingChange]) -> dict[str, str]:
    """The new text of each file that changes. Raises CannotEdit unless every change can be made."""
    changes = list(changes)
    texts = apply_replacements(reading.job.files, [c for c in changes if isinstance(c, Replace)])
    try:
        editor = Editor(reading).expecting(changes)
        editor = editor.having(texts) if texts else editor
    except CfgxError as error:
        raise CannotEdit(f"the job could not be read after the edit: {error}") from error
    for change in changes:
        if isinstance(change, Migrate):
            raise CannotEdit(f"this change needs the codemod for {change.dialect}")
        if not isinstance(change, Replace):
            editor = editor.apply(change)
    return editor.changed


def apply_replacements(files: Files, changes: Iterable[Replace]) -> dict[str, str]:
    """For the fixes of a file that belongs to no job. All positions are those of the unchanged text."""
    texts: dict[str, str] = {}
    edits: dict[TextEdit, Position] = {}
    for position, old, new in dict.fromkeys(changes):
        path = os.path.normpath(position.path)
        source = files.read(path)
        if source is None:
            raise CannotEdit(f"{path} is not a file")
        texts[path], lines = source.text, line_offsets(source.text)
        line = min(max(position.line, 1), len(lines) - 1)
        start = source.text.find(old, lines[line - 1])
        if start < 0 or (position.line and old and start >= lines[line]):
            raise CannotEdit(f"`{old}` is not at {position}")
        edits[TextEdit(path, start, start + len(old), new)] = position
    try:
        return splice_files(texts, sorted(edits))
    except OverlapError as error:
        raise CannotEdit(f"two changes overlap at {edits[error.edit]}") from None
