"""Lines and tables. Importing rich for these would cost a static convert a tenth of its time.

Users' own text is printed as text, never as control codes.
"""

from __future__ import annotations

import os
import re
import sys
import textwrap
from collections.abc import Iterable, Sequence
from itertools import zip_longest

import typer

Cell = str | tuple[str, str]
"""Text, or text and a style: `bold`, `dim` and a colour, in any order."""

_PIPE_WIDTH = 120
_GAP = "  "
_NARROWEST_COLUMN = 12


class Screen:
    def __init__(self, stderr: bool = False) -> None:
        self.stream = sys.stderr if stderr else sys.stdout
        if hasattr(self.stream, "reconfigure"):
            self.stream.reconfigure(errors="backslashreplace")
        self.is_terminal = self.stream.isatty()
        self.width = (self.is_terminal and os.get_terminal_size(self.stream.fileno()).columns) or _PIPE_WIDTH
        self._coloured = (
            self.is_terminal and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
        )

    def line(self, *cells: Cell) -> None:
        print("".join(self._styled(*_parts(cell)) for cell in cells).rstrip(), file=self.stream)

    def table(self, header: Sequence[str], rows: Iterable[Sequence[Cell]]) -> None:
        """Columns that fit the width, the widest wrapping first. A header of empty titles is left out."""
        heading = [[(title, "bold") for title in header]] if any(header) else []
        body = [[_parts(cell) for cell in row] for row in (*heading, *rows)]
        widths = [max(1, *(len(text) for text, _ in column)) for column in zip(*body, strict=True)]
        while sum(widths) + len(_GAP) * len(widths) > self.width and max(widths) > _NARROWEST_COLUMN:
            widths[widths.index(max(widths))] -= 1
        for row in body:
            wrapped = [
                textwrap.wrap(text, width, break_on_hyphens=False)
                for (text, _), width in zip(row, widths, strict=True)
            ]
            for texts in zip_longest(*wrapped, fillvalue=""):
                cells = zip(texts, row, widths, strict=True)
                padded = (
                    self._styled(text, style) + " " * (width - len(text)) for text, (_, style), width in cells
                )
                print((_GAP + _GAP.join(padded)).rstrip(), file=self.stream)

    def _styled(self, text: str, style: str) -> str:
        if not (self._coloured and style and text):
            return text
        words = style.split()
        colour = next((word for word in words if word not in ("bold", "dim")), None)
        return typer.style(text, fg=colour, bold="bold" in words or None, dim="dim" in words or None)


def _parts(cell: Cell) -> tuple[str, str]:
    text, style = (cell, "") if isinstance(cell, str) else cell
    if text.isprintable():
        return text, style
    text = re.sub("[\ud800-\udfff]", "\ufffd", text)  # bytes of the job that are not UTF-8
    return "".join(character if character.isprintable() else " " for character in text), style


def counted(count: int | None, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count} {noun}s"
