"""A JSON object, a YAML mapping, a dict, a call's keywords or a module's constants, as places in text."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

from cfgx.base.edits import TextEdit
from cfgx.editing.literals import spell
from cfgx.editing.spans import Span, Syntax, bare_name, indent_before, line_end, line_start

Style = Literal["braces", "call", "indented", "module"]
_COMMA = re.compile(r"[ \t]*,")


class BlockEntry(NamedTuple):
    """Where one key and its value are written."""

    key: str
    """Empty for a positional argument or a spread."""
    start: int
    value: Span
    child: KeyedBlock | None = None


class KeyedBlock(NamedTuple):
    """Keys and values that are written together, which an edit can add to or take from."""

    path: str
    syntax: Syntax
    style: Style
    inside: int
    """Just after the opening bracket."""
    entries: list[BlockEntry]
    label: str = ""
    """What is called."""

    def entry(self, key: str) -> BlockEntry | None:
        return next((e for e in reversed(self.entries) if e.key and bare_name(e.key) == bare_name(key)), None)

    def descend(self, keys: Sequence[str]) -> tuple[KeyedBlock, Sequence[str]]:
        """The innermost section on the way to `keys`, and the keys that are left."""
        entry = self.entry(keys[0])
        if len(keys) > 1 and entry is not None and entry.child is not None:
            return entry.child.descend(keys[1:])
        return self, keys


def insertion(text: str, block: KeyedBlock, keys: Sequence[str], value: str) -> list[TextEdit]:
    """Add an entry at the end, with the sections that lead to it."""
    path, last = block.path, block.entries[-1] if block.entries else None
    if last is None:
        return [TextEdit(path, block.inside, block.inside, _written(block, keys, value, '"', ""))]
    indent, end = indent_before(text, last.start), last.value.end
    new = _written(block, keys, value, _quote(text, last), indent or "")
    if block.style in ("indented", "module"):
        end = line_end(text, end - 1)
        return [TextEdit(path, end, end, f"\n{indent or ''}{new}")]
    rest = text[end : line_end(text, end)]
    tail = re.fullmatch(r"[ \t]*(,?)[ \t]*(?:(?:#|//).*)?", rest)
    if indent is None or tail is None:
        return [TextEdit(path, end, end, f", {new}" if indent is None else f",\n{indent}{new}")]
    if tail[1] or (block.syntax == "json" and not _quote(text, last)):
        return [TextEdit(path, end + len(rest), end + len(rest), f"\n{indent}{new}{tail[1]}")]
    return [TextEdit(path, end, end + len(rest), f",{rest}\n{indent}{new}")]


def _quote(text: str, entry: BlockEntry) -> str:
    quote = re.match(r"""\\?["']?""", text[entry.start : entry.start + 2])
    return quote[0] if quote else ""


def _written(block: KeyedBlock, keys: Sequence[str], value: str, quote: str, indent: str) -> str:
    key, *inner = keys
    if block.style == "indented":
        if inner:
            return f"{key}:\n{indent}  {_written(block, inner, value, quote, indent + '  ')}"
        return f"{key}: {value}"
    if block.style == "braces":
        if block.syntax == "python":
            quote = quote or '"'
        value = f"{{{_written(block, inner, value, quote, indent)}}}" if inner else value
        return f"{quote}{key}{quote}: {value}"
    if inner:
        value = f"dict({_written(block._replace(style='call'), inner, value, quote, indent)})"
    return f"{key}={value}" if block.style == "call" else f"{key} = {value}"


def removal(text: str, block: KeyedBlock, entry: BlockEntry) -> list[TextEdit]:
    path, start, end = block.path, entry.start, entry.value.end
    comma = _COMMA.match(text, end) if block.style in ("braces", "call") else None
    end = comma.end() if comma else end
    index = block.entries.index(entry)
    previous = block.entries[index - 1].value.end if index else None
    # The last entry takes the comma before it along, as JSON allows none at the end.
    before = _COMMA.match(text, previous) if previous and not comma and entry is block.entries[-1] else None
    rest = text[end : line_end(text, end)]
    if indent_before(text, start) is not None and re.fullmatch(r"\s*(?:(?:#|//).*)?", rest):
        whole = TextEdit(path, line_start(text, start), end + len(rest) + 1, "")
        return [whole, TextEdit(path, *before.span(), "")] if before else [whole]
    if before and not text[before.end() : start].strip():
        return [TextEdit(path, before.start(), end, "")]
    return [TextEdit(path, start, end + len(rest) - len(rest.lstrip(" ")), "")]


def renaming(text: str, block: KeyedBlock, entry: BlockEntry, key: str) -> list[TextEdit]:
    start = text.find(entry.key, entry.start, entry.value.start)
    return [TextEdit(block.path, start, start + len(entry.key), key)] if start >= 0 else []


def spelled(text: str, block: KeyedBlock, value: object) -> str:
    """A value in the habits of the block's other entries."""
    quote = _quote(text, block.entries[-1]) if block.entries else ""
    written = spell(value, block.syntax, quote)
    return written.replace('"', quote) if quote == '\\"' else written
