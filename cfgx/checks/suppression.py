"""Comments that switch a rule off: `cfgx: ignore[CODE]` and `cfgx: ignore-file[CODE]`."""

from __future__ import annotations

import re
from collections.abc import Iterable

from cfgx.base.files import Files
from cfgx.base.findings import CfgxError, Finding

_COMMENT = r"(?:#|//)\s*cfgx:\s*ignore(-file)?(?:\[([^\]]*)\]|(?![\w\[-]))"


class Comments:
    """Beside code, a comment covers that line. On a line of its own it covers what follows up to a blank
    line, since a command that is continued over many lines can hold no comment.
    """

    def __init__(self, files: Files) -> None:
        self._files = files
        self._lines: dict[str, list[str]] = {}
        self._spans: dict[str, list[tuple[int, int, set[str]]]] = {}

    def lines(self, path: str) -> list[str]:
        if path not in self._lines:
            try:
                source = self._files.read(path)
            except CfgxError:
                source = None
            self._lines[path] = source.text.split("\n") if source else []
        return self._lines[path]

    def silence(self, finding: Finding) -> bool:
        where = finding.position
        if where is None:
            return False
        if where.path not in self._spans:
            self._spans[where.path] = list(_spans(self.lines(where.path)))
        return any(
            first <= where.line <= last and (not codes or finding.code in codes)
            for first, last, codes in self._spans[where.path]
        )


def _spans(lines: list[str]) -> Iterable[tuple[int, int, set[str]]]:
    for number, line in enumerate(lines, 1):
        if "cfgx:" not in line or not (match := re.search(_COMMENT, line)):
            continue
        codes = set((match[2] or "").replace(",", " ").split())
        if match[1]:
            yield 0, len(lines), codes
        elif line[: match.start()].strip():
            yield number, number, codes
        else:
            blank = (at for at in range(number, len(lines)) if not lines[at].strip())
            yield number, next(blank, len(lines)), codes
