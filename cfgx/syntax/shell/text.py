"""Text that remembers where each piece was written, and which pieces are unknown."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from itertools import accumulate
from operator import itemgetter
from typing import NamedTuple

from cfgx.base.files import Source
from cfgx.base.patterns import lazy_pattern
from cfgx.base.values import Position, Unknown, first_unknown
from cfgx.syntax.shell.results import Hole, Word, WrittenFile, hole_name

HOLE = "\ue000"
"""The one character that an unknown piece takes up."""

_LINES = lazy_pattern(r"[^\n]*\n|[^\n]+")
_FIRST_MASK = 0xF0000


class TextPiece(NamedTuple):
    """A stretch of text from one place in a script, or a hole where the text is unknown."""

    text: str
    position: Position
    condition: Unknown | None = None
    hole: Unknown | None = None

    def saying(self, text: str) -> "TextPiece":
        return TextPiece(text, self.position, self.condition)


Text = tuple[TextPiece, ...]
_text_of = itemgetter(0)


def literal(text: str, position: Position) -> Text:
    return (TextPiece(text, position),)


def gap(unknown: Unknown, position: Position) -> Text:
    return (TextPiece(HOLE, position, None, unknown),)


def flat(text: Iterable[TextPiece]) -> str:
    return "".join(map(_text_of, text))


def size(text: Iterable[TextPiece]) -> int:
    return sum(map(len, map(_text_of, text)))


def known(text: Sequence[TextPiece]) -> str | Unknown:
    """The string, if every piece is known and certain to be there."""
    doubts = [p.hole if p.hole is not None else p.condition for p in text if p[2:] != (None, None)]
    unknown = first_unknown(doubts) if doubts else None
    return flat(text) if unknown is None else unknown


def unset_names(text: Text) -> tuple[str, ...]:
    """The names of the unset variables, if the text consists of nothing else."""
    names: list[str] = []
    for piece in text:
        if isinstance(piece.hole, Hole) and piece.hole.unset:
            names.extend(piece.hole.inputs)
        elif piece.text:
            return ()
    return tuple(names)


def is_filled(text: Text) -> bool:
    """Whether the text is sure not to be empty."""
    return any(
        p.text and p.condition is None and (p.hole is None or (isinstance(p.hole, Hole) and p.hole.filled))
        for p in text
    )


def joined(texts: Iterable[Text], separator: TextPiece) -> Text:
    pieces: list[TextPiece] = []
    for text in texts:
        pieces.extend(text)
        pieces.append(separator)
    return tuple(pieces[:-1])


def both(first: Unknown | None, second: Unknown | None) -> Unknown | None:
    if first is None or second is None or first is second:
        return second if first is None else first
    return first_unknown((first, second))


def under(text: Text, condition: Unknown | None) -> Text:
    if condition is None:
        return text
    return tuple(TextPiece(p.text, p.position, both(p.condition, condition), p.hole) for p in text)


def to_word(text: Text, fallback: Position) -> Word:
    parts: list[str | Unknown] = []
    position = condition = None
    for piece in text:
        if not piece.text:
            continue
        position = position or piece.position
        condition = both(condition, piece.condition)
        if piece.hole is not None:
            parts.append(piece.hole)
        elif parts and isinstance(parts[-1], str):
            parts[-1] += piece.text
        else:
            parts.append(piece.text)
    return Word(tuple(parts), position or fallback, condition)


def from_source(source: Source) -> Text:
    lines = _LINES.findall(source.text)
    return tuple(TextPiece(line, source.position(number)) for number, line in enumerate(lines, 1))


def to_file(name: Word, content: Text, position: Position) -> WrittenFile:
    holes: dict[str, Unknown] = {}
    chunks: list[str] = []
    lines: list[Position] = []
    condition = None
    at_start = True
    for piece in content:
        text = piece.text
        condition = both(condition, piece.condition)
        hole = piece.condition if piece.hole is None and text.strip() else piece.hole
        if hole is not None:
            text = hole_name(hole)
            if holes.setdefault(text, hole) != hole:
                text = f"{text}_{len(holes)}"
                holes[text] = hole
            text = f"${{{text}}}"
        if text:
            lines.extend([piece.position] * (at_start + text.count("\n", 0, -1)))
            at_start = text.endswith("\n")
            chunks.append(text)
    return WrittenFile(name, "".join(chunks), holes, tuple(lines), position, condition)


def split_lines(text: Iterable[TextPiece]) -> list[Text]:
    lines: list[Text] = []
    line: list[TextPiece] = []
    for piece in text:
        is_several = "\n" in piece.text[:-1]
        for part in map(piece.saying, _LINES.findall(piece.text)) if is_several else (piece,):
            line.append(part)
            if part.text.endswith("\n"):
                lines.append(tuple(line))
                line = []
    return [*lines, tuple(line)] if flat(line) else lines


class Indexed:
    """Text as one string, from which stretches can be cut with their origins."""

    __slots__ = ("pieces", "starts", "string")

    def __init__(self, text: Text) -> None:
        self.pieces = [piece for piece in text if piece.text] or list(text)
        self.string = flat(text)
        self.starts = [0, *accumulate(len(piece.text) for piece in self.pieces)][:-1]

    def at(self, offset: int) -> TextPiece:
        return self.pieces[bisect_right(self.starts, offset) - 1]

    def cut(self, start: int, end: int) -> Text:
        index = bisect_right(self.starts, start) - 1
        if index >= 0 and start < end <= self.starts[index] + len((piece := self.pieces[index]).text):
            offset = self.starts[index]
            return (TextPiece(piece.text[start - offset : end - offset], *piece[1:]),)
        found = []
        while 0 <= index < len(self.pieces) and self.starts[index] < end:
            text, position, condition, hole = self.pieces[index]
            offset = self.starts[index]
            found.append(TextPiece(text[max(start - offset, 0) : end - offset], position, condition, hole))
            index += 1
        return tuple(found)


class Span:
    """Where a node stands in its script, so that it can be copied as it was written."""

    __slots__ = ("code", "end", "start")

    def __init__(self, code: Indexed, start: int, end: int) -> None:
        self.code = code
        self.start = start
        self.end = end

    @property
    def text(self) -> Text:
        return self.code.cut(self.start, self.end)


class Masks:
    """Lets string functions work on text with holes: each hole becomes a character of its own."""

    def __init__(self) -> None:
        self.holes: dict[str, Unknown] = {}

    def hide(self, text: Text) -> str:
        chunks = []
        for piece in text:
            if piece.hole is None:
                chunks.append(piece.text)
            else:
                chunks.append(chr(_FIRST_MASK + len(self.holes) % 0x20000))
                self.holes[chunks[-1]] = piece.hole
        return "".join(chunks)

    def restore(self, string: str, origin: TextPiece) -> Text:
        return tuple(
            origin.saying(chunk)._replace(text=HOLE, hole=self.holes[chunk])
            if chunk in self.holes
            else origin.saying(chunk)
            for chunk in (re.split("([\U000f0000-\U0010ffff])", string) if self.holes else [string])
            if chunk
        )
