"""A source's text as shell code again, with the expansions that still hold when the job starts."""

import re
import shlex
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from cfgx.base.patterns import lazy_pattern
from cfgx.base.values import Position, Unknown
from cfgx.syntax.shell.results import Hole, hole_name
from cfgx.syntax.shell.state import Array
from cfgx.syntax.shell.text import Text, TextPiece, flat
from cfgx.syntax.shell.tracing import Expanded, Expansion, state_of
from cfgx.syntax.shell.usage import ARGUMENTS
from cfgx.translator.launch.source import SourceScript
from cfgx.translator.launch.variables import OWN, is_ambient

_TOKEN = lazy_pattern(r"""\\.|\$0|\$\{0\b|\$\{?BASH_SOURCE\b(?:\[0\])?|\$\(|[\w./-]+|.""", re.S)
_BARE = lazy_pattern(r"\$(\w+)")
_SPECIAL_IN_QUOTES = lazy_pattern(r'(["$`\\])')
_PATTERN = lazy_pattern(r"[\w./*?\[\]-]+")
_BREAK = TextPiece(" ", Position(""))


class _Chunk(NamedTuple):
    text: str
    is_code: bool = False
    is_split: bool = False


@dataclass(eq=False, repr=False)
class Spelt:
    """Shell words, and what they rest on."""

    words: list[str] = field(default_factory=list)
    names: set[str] = field(default_factory=set)
    """The variables that they read."""
    missing: list[Unknown] = field(default_factory=list)
    """The parts that no carried line gives. Each is written as a variable that has to be set."""


class Speller:
    """`folder` is the source's working folder at the point where the words are expanded."""

    def __init__(self, source: SourceScript, folder: str) -> None:
        self.source, self.folder = source, folder
        self.locations: dict[str, str] = {}
        """The variable that stands for each script's `$0`."""

    def renamed(self, name: str) -> str:
        return self.fresh(f"SOURCE_{name}") if name in OWN else name

    def fresh(self, name: str) -> str:
        taken = {*self.source.variables, *self.locations.values()}
        return next(
            each for each in (name, *(f"{name}_{n}" for n in range(2, len(taken) + 3))) if each not in taken
        )

    def holds(self, expansion: Expansion) -> bool:
        """Whether it would give the same text just before the launch."""
        starts = self.source.starts
        now = {
            ARGUMENTS: next((start.arguments for start in reversed(starts) if start.arguments), ()),
            "PWD": self.folder,
        }
        return all(
            seen == (now[name] if name in now else state_of(self.source.variables.get(name)))
            for name, seen in expansion.seen.items()
        )

    def words(self, fields: list[Text], keeps: Callable[[Expansion], bool], fallback: str = "VALUE") -> Spelt:
        """Fields that follow each other. One expansion may give several of them."""
        spelt = Spelt()
        pieces = [piece for each in fields for piece in (*each, _BREAK)]
        chunks: list[_Chunk] = []
        for piece, code in self._expanded(pieces, keeps, spelt, fallback):
            if piece is _BREAK:
                is_repeated = spelt.missing and spelt.words[-1:] == [_word(chunks)] == [chunks[0].text]
                if not is_repeated:  # one variable gives all of a list whose length is not known
                    spelt.words.append(_word(chunks))
                chunks = []
            else:
                chunks.append(code)
        return spelt

    def code(self, text: Text, script_name: str, names: set[str], into: Spelt | None = None) -> str:
        """A statement or an expansion as it was written, but for `$0` and the names that launch.sh uses.

        `names` are the variables that it reads or sets. `into` collects those of the shell around it.
        """
        inserted: dict[str, str] = {}
        string = ""
        for _, chunk in self._expanded(list(text), self.holds, into or Spelt(), "VALUE"):
            if chunk.is_code:
                inserted[chr(0xF0000 + len(inserted))] = _braced(chunk.text)
            string += next(reversed(inserted)) if chunk.is_code else chunk.text
        path = text[0].position.path if text else script_name
        found, quotes = [], [""]
        for token in _TOKEN.findall(string):
            quote = quotes[-1]
            if token in inserted:
                token = f"'\"{inserted[token]}\"'" if quote == "'" else inserted[token]
            elif quote == "'":
                quotes[-1] = "" if token.endswith("'") else quote
            elif token in ("'", '"') and quote in ("", token):
                quotes[-1] = "" if quote else token
            elif token == "$(" or (token == "(" and not quote):
                quotes.append("")
            elif token == ")" and not quote and len(quotes) > 1:
                quotes.pop()
            elif token.startswith(("$0", "${0", "$BASH_SOURCE", "${BASH_SOURCE")):
                name = self._location(path if "BASH" in token else script_name)
                whole = f"${{{name}}}" if quote else f'"${name}"'
                token = f"${{{name}" if "{" in token else whole
            elif (name := re.split(r"[./-]", token)[0]) in OWN & names:
                token = self.renamed(name) + token.removeprefix(name)
            found.append(token)
        return "".join(found)

    def _location(self, path: str) -> str:
        if path not in self.locations:
            self.locations[path] = self.fresh("SOURCE_SCRIPT")
        return self.locations[path]

    def _expanded(
        self, pieces: list[TextPiece], keeps: Callable[[Expansion], bool], spelt: Spelt, fallback: str
    ) -> Iterator[tuple[TextPiece, _Chunk]]:
        at = 0
        while at < len(pieces):
            piece, is_split, end = pieces[at], False, None
            mark = piece.position
            while isinstance(mark, Expanded):
                is_split |= mark.is_split
                if keeps(mark.expansion) and (end := _end_of(mark.expansion, pieces, at)):
                    part, frame = mark.expansion.part, mark.expansion.frame
                    assert part.span is not None
                    spelt.names |= mark.expansion.seen.keys()
                    code = self.code(part.span.text, frame.script_name, set(mark.expansion.seen), spelt)
                    yield piece, _Chunk(code, True, is_split)
                    break
                mark = mark.inner
            else:
                yield piece, self._unexpanded(piece, is_split, spelt, fallback)
            at = end or at + 1

    def _unexpanded(self, piece: TextPiece, is_split: bool, spelt: Spelt, fallback: str) -> _Chunk:
        hole = piece.hole
        if hole is None:
            is_pattern = piece.text in self.source.globs and _PATTERN.fullmatch(piece.text) is not None
            return _Chunk(piece.text, is_pattern, is_pattern)
        name = self.renamed(variable_for(hole, fallback))
        is_unset = isinstance(hole, Hole) and hole.unset and hole.inputs == (name,)
        if is_unset or is_ambient(name):
            return _Chunk(f"${name}", True)
        spelt.missing.append(hole)
        is_list = isinstance(self.source.variables.get(name), Array)
        return _Chunk(f"${{{name}:?set it}}", True, is_split or is_list)


def variable_for(hole: Unknown, fallback: str) -> str:
    name = hole_name(hole)
    is_own_name = name.isidentifier() and name.isascii() and name != "UNKNOWN"
    return name if is_own_name else fallback


def _end_of(expansion: Expansion, pieces: list[TextPiece], start: int) -> int | None:
    """Where the text of an expansion ends, if all of it stands there."""
    wanted = expansion.value.split()
    left = sum(map(len, wanted))
    for index in range(start, len(pieces)):
        mark = pieces[index].position
        while isinstance(mark, Expanded) and mark.expansion is not expansion:
            mark = mark.inner
        if not isinstance(mark, Expanded) and pieces[index] is not _BREAK:
            break
        left -= sum(map(len, pieces[index].text.split()))
        if left <= 0:
            return index + 1 if flat(pieces[start : index + 1]).split() == wanted else None
    return None


def _braced(code: str) -> str:
    match = _BARE.fullmatch(code)
    return f"${{{match[1]}}}" if match else code


def _word(chunks: list[_Chunk]) -> str:
    if chunks and not chunks[0].is_code and f"{chunks[0].text}/".startswith("~/"):
        chunks = [_Chunk("$HOME", True), _Chunk(chunks[0].text[1:]), *chunks[1:]]
    if not any(chunk.is_code for chunk in chunks):
        return shlex.quote("".join(chunk.text for chunk in chunks))
    is_split = any(chunk.is_split for chunk in chunks)
    texts = []
    for chunk, following in zip(chunks, [*chunks[1:], _Chunk("")], strict=True):
        if chunk.is_code:
            code = _braced(chunk.text) if re.match(r"[\w\[]", following.text) else chunk.text
            texts.append(f'"{code}"' if is_split and not chunk.is_split else code)
        elif chunk.text:
            texts.append(shlex.quote(chunk.text) if is_split else _SPECIAL_IN_QUOTES.sub(r"\\\1", chunk.text))
    return "".join(texts) if is_split else f'"{"".join(texts)}"'
