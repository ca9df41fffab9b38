"""The objects in a JSON or Hjson file, or in the text of a script that writes one."""

from __future__ import annotations

import re

from cfgx.editing.blocks import BlockEntry, KeyedBlock
from cfgx.editing.shell_text import group_end
from cfgx.editing.spans import Span

_MAX_DEPTH = 64
_BLANK = re.compile(r"(?:\s|,|\\\n|(?:#|//)[^\n]*|/\*.*?\*/)*+", re.DOTALL)
_KEY = re.compile(r"""(?:\\?"([^"\n]*?)\\?"|'([^'\n]*)'|([^\s:{}\[\],"']+))\s*:""")
_STRING = re.compile(r"""\\"[^"\n]*\\"|"(?:[^"\\\n]|\\.)*"|'''.*?'''|'[^'\n]*'""", re.DOTALL)
_OBJECT = re.compile(r"""(?<!\$)\{(?=\s*\\?["'])""")
_FRAGMENT = re.compile(r"\$\{?\w+\}?")


def blocks(path: str, text: str, *, embedded: bool) -> list[KeyedBlock]:
    """Every object, the outer ones first."""
    scanner = _Scanner(path, text)
    if not embedded:
        at = scanner.skip(0)
        scanner.members(at + (text[at : at + 1] == "{"), 0)
        return scanner.found
    at = 0
    while opening := _OBJECT.search(text, at):
        at = scanner.members(opening.end(), 0)[1]
    return scanner.found


class _Scanner:
    """Finds the objects in text that need not be valid JSON."""

    def __init__(self, path: str, text: str) -> None:
        self.path, self.text = path, text
        self.found: list[KeyedBlock] = []

    def skip(self, at: int) -> int:
        blank = _BLANK.match(self.text, at)
        return blank.end() if blank else at

    def members(self, at: int, depth: int) -> tuple[KeyedBlock, int]:
        block = KeyedBlock(self.path, "json", "braces", at, [])
        self.found.append(block)
        while depth < _MAX_DEPTH:
            at = self.skip(at)
            if key := _KEY.match(self.text, at):
                start = self.skip(key.end())
                child, end = self.value(start, depth)
                name = key[key.lastindex or 0]
                block.entries.append(BlockEntry(name, at, Span(self.path, start, end, "json"), child))
                at = end
            elif fragment := _FRAGMENT.match(self.text, at):
                at = fragment.end()
            else:
                break
        return block, at + (self.text[at : at + 1] == "}")

    def value(self, start: int, depth: int) -> tuple[KeyedBlock | None, int]:
        text = self.text
        if text.startswith(("[", "{{"), start):
            return None, group_end(text, start)
        if text.startswith("{", start):
            return self.members(start + 1, depth + 1)
        if string := _STRING.match(text, start):
            return None, string.end()
        at = start
        while at < len(text) and text[at] not in ",}\n#" and not text.startswith((" //", " /*"), at):
            at = group_end(text, at + 1) if text[at : at + 2] in ("$(", "${") else at + 1
        return None, start + len(text[start:at].rstrip())
