"""Writing new files, and refusing to replace what the user did not ask to."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping
from pathlib import Path

from cfgx.base.findings import CfgxError
from cfgx.base.values import Position
from cfgx.base.writing import Rewritten, new_file_bytes, write


def refuse_overwriting(paths: list[str], sources: Collection[str], force: bool) -> None:
    """`sources` are the files of the job that is read, which even `force` does not replace."""
    for path in filter(os.path.isfile, paths):
        if any(os.path.isfile(source) and os.path.samefile(path, source) for source in sources):
            raise CfgxError(
                "output-exists",
                "the output would replace its own source: this file is part of the job that is read",
                Position(path),
                "Choose another folder with -o.",
            )
    for path in paths:
        if os.path.isdir(path):
            raise CfgxError(
                "output-exists",
                "the output path is a directory",
                Position(path),
                "Choose another path.",
            )
        if os.path.lexists(path) and not force:
            raise CfgxError(
                "output-exists",
                "the file already exists",
                Position(path),
                "Give --force to replace it, or choose another path.",
            )


def save(texts: Mapping[str, str]) -> None:
    write([Rewritten(path, _contents(path), new_file_bytes(path, text)) for path, text in texts.items()])


def _contents(path: str) -> bytes | None:
    try:
        return Path(path).read_bytes()
    except OSError:
        return None
