"""The edits that may carry out a change, by the syntax that the setting is written in."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from typing import Any

from cfgx.base.edits import TextEdit
from cfgx.editing import blocks, shell_text
from cfgx.editing.blocks import BlockEntry, KeyedBlock
from cfgx.editing.literals import spell
from cfgx.editing.spans import Span, bare_name, line_of
from cfgx.editing.stated import StatedValue, is_under, unqualified
from cfgx.editing.texts import Texts
from cfgx.editing.tracing import Proposal, flag_insertions, proposals

_NEAREST = 4


class Places:
    """Finds where one setting is written or could be, and proposes edits there."""

    def __init__(self, texts: Texts, stated: Mapping[str, StatedValue], name: str) -> None:
        self.texts, self.stated = texts, stated
        self.own = next(
            (stated[each] for each in (name, *stated) if each in stated and is_under(each, name)), None
        )
        self.position = self.own.position if self.own else None
        self.name = unqualified(name)
        self.keys = _keys(self.name)

    def uses(self) -> list[Span]:
        """Where the setting's value is written."""
        texts, position = self.texts, self.position
        found = [flag.values[0] for flag in self._flags() if flag.values]
        if self.own and isinstance(self.own.value, list):
            count = len(self.own.value)
            found = [flag.values[0]._replace(end=flag.end(count)) for flag in self._flags() if flag.values]
        found += [entry.value for _, entry in self._entries()]
        path = os.path.normpath(position.path) if position else ""
        if position is None or path not in texts.text:
            return found
        if texts.syntax[path] == "shell" and self.name.isidentifier():  # `key=value` after a YAML
            words = shell_text.flags(path, texts.text[path], self.name)
            found += [word.values[0] for word in words if texts.text[path].startswith("=", word.name_end)]
        here = [span for span in found if texts.distance(span.path, span.start, position) <= (False, 1)]
        if texts.syntax[path] == "python":
            return here[:1] or [*texts.python(path).around(position.line), *found]
        return here[:1] or found

    def setting(self, value: Any) -> Iterator[Proposal]:
        texts = self.texts
        if self.own is not None:
            yield from self._in_loop(self.own.value, value)
            yield from proposals(texts, self.uses(), self.own.value, value)
            for flag in self._flags() if self.own.value is True else ():
                yield Proposal(
                    [TextEdit(flag.path, flag.name_end, flag.name_end, f" {spell(value, 'shell')}")]
                )
            return
        if self.name.startswith("-"):
            yield from (Proposal([edit]) for edit in flag_insertions(texts, self.name, value))
        for block, keys in self._homes():
            text = texts.text[block.path]
            nested = value
            for key in reversed(keys[1:]):
                nested = {key: nested}
            if entry := block.entry(keys[0]):  # It is there, as something that is no section.
                yield Proposal([entry.value.replaced_by(blocks.spelled(text, block, nested))])
            else:
                yield Proposal(blocks.insertion(text, block, keys, blocks.spelled(text, block, value)))

    def removing(self) -> Iterator[Proposal]:
        texts, value = self.texts, self.own.value if self.own else True
        count = len(value) if isinstance(value, list) else int(value is not True)
        for words in dict.fromkeys((count, 1, 0)):
            edits = [shell_text.removal(texts.text[flag.path], flag, words) for flag in self._flags()]
            yield from (Proposal([edit]) for edit in edits)
            if len(edits) > 1:
                yield Proposal(edits)
        for block, entry in self._entries():
            yield Proposal(blocks.removal(texts.text[block.path], block, entry))

    def respelling(self, name: str) -> Iterator[Proposal]:
        edits = [TextEdit(flag.path, flag.start, flag.name_end, name) for flag in self._flags()]
        yield from (Proposal([edit]) for edit in edits)
        if len(edits) > 1:
            yield Proposal(edits)
        keys = _keys(name)
        for block, entry in self._entries() if keys[:-1] == self.keys[:-1] else ():
            key = keys[-1] if entry.key.startswith("-") or not name.startswith("-") else bare_name(name)
            yield Proposal(blocks.renaming(self.texts.text[block.path], block, entry, key))

    def written(self) -> list[str]:
        """The value's own text, for moving it."""
        return [self.texts.of(entry.value) for _, entry in self._entries()[:1]]

    def adding(self, written: str) -> Iterator[Proposal]:
        for block, keys in self._homes():
            if block.entry(keys[0]) is None:
                yield Proposal(blocks.insertion(self.texts.text[block.path], block, keys, written))

    def _in_loop(self, old: Any, new: Any) -> Iterator[Proposal]:
        """A loop that accumulates by hand writes its count twice: in its test, and under the loss."""
        path = os.path.normpath(self.position.path) if self.position else ""
        if self.position and self.texts.syntax.get(path) == "python" and not self._entries():
            spans = self.texts.python(path).constants_in_loop(self.position.line, old)
            if len(spans) == 2:
                yield Proposal([span.replaced_by(spell(new, "python")) for span in spans])

    def _flags(self) -> list[shell_text.FlagText]:
        return self.texts.flags(self.name, self.position)[:_NEAREST] if self.name.startswith("-") else []

    def _entries(self) -> list[tuple[KeyedBlock, BlockEntry]]:
        return self.texts.entries(self.keys[-1], self.position)[:_NEAREST]

    def _homes(self) -> list[tuple[KeyedBlock, list[str]]]:
        """The blocks that a new setting may go in, each with the keys that lead from it to the setting."""
        lines = {(each.position.path, each.position.line) for each in self.stated.values() if each.position}
        tops = {bare_name(_keys(name)[0]) for name in self.stated}
        scored = []
        for block in self.texts.blocks():
            keys, text = self.keys, self.texts.text[block.path]
            if block.label == keys[0] and len(keys) > 1:
                keys, score = keys[1:], 1_000
            elif block.label in ("", "dict"):
                known = [entry for entry in block.entries if bare_name(entry.key) in tops]
                score = len(known) + sum((block.path, line_of(text, e.start)) in lines for e in known)
            else:
                continue
            if self.name.startswith("-"):
                if block.syntax != "yaml":
                    continue
                keys = [self.name if any(e.key[:1] == "-" for e in block.entries) else bare_name(self.name)]
            home, rest = block.descend(keys)
            if score or (block.path == os.path.normpath(self.texts.reading.path) and block.inside < 2):
                scored.append((score + 100 * (len(keys) - len(rest)), home, list(rest)))
        scored.sort(key=lambda each: -each[0])
        return [(home, keys) for _, home, keys in scored[: 2 * _NEAREST]]


def _keys(name: str) -> list[str]:
    return [name] if name.startswith("-") else name.split(".")
