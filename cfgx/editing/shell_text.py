"""Where flags and assignments stand in a script's text.

These are guesses, made without regard to quoting or branches. Reading the job again tells which is right.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from cfgx.base.edits import TextEdit
from cfgx.editing.spans import Span, indent_before, line_end, line_start

_GAP = re.compile(r"(?:[ \t]|\\\n)+")
_QUOTED = re.compile(r"""\\"[^"\n]*\\"|"[^"\n]*"|'[^'\n]*'|`[^`\n]*`""")
_CLOSERS = {"(": ")", "{": "}", "[": "]"}
_COMMENT = re.compile(r"(?:^|\s)#(?!SBATCH)")
_NO_VALUE = re.compile(r"""\\?["']?--?[A-Za-z]|["'](?:\s|\)|$)|#|\d?>""")


class FlagText(NamedTuple):
    """Where a flag and its values are written."""

    path: str
    start: int
    name_end: int
    values: list[Span]
    """The words that follow it, up to the next flag. Not all of them need be its own."""

    def end(self, count: int) -> int:
        return self.values[:count][-1].end if self.values and count else self.name_end


def group_end(text: str, at: int) -> int:
    """The end of the bracketed group that opens at `at`."""
    opener, depth = text[at], 0
    for index in range(at, min(len(text), at + 2_000)):
        depth += (text[index] == opener) - (text[index] == _CLOSERS[opener])
        if not depth:
            return index + 1
    return at + 1


def word_end(text: str, start: int) -> int:
    """A quote within the word is taken to close the string that the word stands in."""
    if quoted := _QUOTED.match(text, start):
        return quoted.end()
    at = start
    while at < len(text) and text[at] not in " \t\n\\\"'`;&|)<>":
        at = group_end(text, at + 1) if text[at : at + 2] in ("$(", "${", "$[") else at + 1
    return at


def in_code(text: str, pattern: str) -> Iterator[re.Match[str]]:
    for match in re.finditer(pattern, text):
        if not _COMMENT.search(text[line_start(text, match.start()) : match.start()]):
            yield match


def flags(path: str, text: str, name: str) -> Iterator[FlagText]:
    """Dashes and underscores within the name count as the same."""
    dashes = name[: len(name) - len(name.lstrip("-"))]
    spelling = "[-_]".join(map(re.escape, re.split("[-_]", name[len(dashes) :])))
    for match in in_code(text, rf"(?<![\w-]){dashes}{spelling}(?![\w.-])"):
        at = match.end()
        if text[at : at + 1] == "=":
            yield FlagText(path, match.start(), at, [Span(path, at + 1, word_end(text, at + 1), "shell")])
            continue
        values = []
        at += text[at : at + 1] == text[match.start() - 1] in "\"'"
        while (gap := _GAP.match(text, at)) and not _NO_VALUE.match(text, gap.end()):
            at = word_end(text, gap.end())
            if at == gap.end():
                break
            values.append(Span(path, gap.end(), at, "shell"))
        yield FlagText(path, match.start(), match.end(), values)


def definitions(path: str, text: str, name: str) -> Iterator[Span]:
    """What the script gives to a variable, or to a template's placeholder, of this name."""
    if name not in text:
        return
    name += r"\w*" * name.endswith("_")  # `STEPS_$SIZE` names any of several variables.
    for match in in_code(text, rf"(?<![\w$-]){name}(?:\[\w*\])?=(?!=)|\bfor +{name} +in +"):
        at = match.end()
        end = group_end(text, at) if text[at : at + 1] == "(" else word_end(text, at)
        yield Span(path, at, end, "shell")
        while (
            match[0].startswith("for ") and (gap := _GAP.match(text, end)) and text[gap.end() :][:1].isalnum()
        ):
            at, end = gap.end(), word_end(text, gap.end())
            yield Span(path, at, end, "shell")
    others = (
        rf"\(\( *{name} += *([^\n]*?) *\)\)",
        rf"\$\{{{name}:?=([^}}\n]*)\}}",
        rf"\bs(?:/\W*{name}\W*?/([^/\n]*)/|\|\W*{name}\W*?\|([^|\n]*)\||#{name}#([^#\n]*)#)",
    )
    for match in in_code(text, "|".join(others)):
        yield Span(path, *match.span(match.lastindex or 0), "shell")


def insertion(text: str, anchor: FlagText, words: str) -> TextEdit:
    """Put `words` before another flag, on a line of their own if that one has."""
    start = anchor.start
    indent = indent_before(text, start)
    if indent is None:
        return TextEdit(anchor.path, start, start, f"{words} ")
    rest = text[start : line_end(text, start)]
    continued = rest.endswith("\\") or text[: line_start(text, start)].endswith("\\\n")
    ending = " \\\n" if continued else "\n"
    return TextEdit(anchor.path, start, start, words + ending + indent)


def removal(text: str, flag: FlagText, count: int) -> TextEdit:
    """Take out the flag and `count` values, and its line if nothing else is on it."""
    start, end = flag.start, flag.end(count)
    if text[start - 1 : start] in ('"', "'") and text[end : end + 1] == text[start - 1]:
        is_element = text[start - 2 : start - 1] in (" ", "\t", "\n", "(")
        start, end = start - is_element, end + is_element
    first, last = line_start(text, start), line_end(text, end)
    rest = text[end:last]
    if indent_before(text, start) is not None:
        follows = text[:first].endswith("\\\n")
        if rest.strip() == "\\" or (not follows and re.fullmatch(r"\s*(\s#.*)?", rest)):
            return TextEdit(flag.path, first, last + 1, "")
        if follows and not re.match(r"\s*-", rest):
            return TextEdit(flag.path, len(text[: first - 2].rstrip(" \t")), end, "")
    elif text[start - 1] in " \t":
        return TextEdit(flag.path, len(text[:start].rstrip(" \t")), end, "")
    return TextEdit(flag.path, start, end + len(rest) - len(rest.lstrip(" \t")), "")
