"""Assignments to variables and arrays, and how `--set` overrides them."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from cfgx.base.values import Unknown
from cfgx.syntax.shell.expansion import Expander
from cfgx.syntax.shell.nodes import Assignment, Literal, Opaque, ParameterExpansion, Parts
from cfgx.syntax.shell.results import Hole, hole_name
from cfgx.syntax.shell.state import Array, Value, as_array, looks_like_options
from cfgx.syntax.shell.text import HOLE, Text, flat, known, size, unset_names
from cfgx.syntax.shell.usage import literal_text


class Saved(NamedTuple):
    """A variable, while a local or a command's own assignment hides it."""

    value: Value | None
    attributes: str
    exported: Mapping[str, Unknown | None]


class Assigner(Expander):
    """The part of the shell that assigns and declares variables."""

    shadowed: list[dict[str, Saved]]
    """For each running function, the variables that its locals hide."""
    required: frozenset[str] | None = None
    """Set to read on past the script's own checks: the variables that its options would have filled."""

    def save(self, name: str) -> Saved:
        """Set a variable aside, and leave its name without attributes."""
        state = self.state
        saved = Saved(state.variables.get(name), state.attributes.get(name, ""), state.exported)
        if saved.attributes and "r" not in saved.attributes:
            state.attributes = {**state.attributes, name: ""}
        return saved

    def restore(self, hidden: Mapping[str, Saved]) -> None:
        state = self.state
        for name, (value, attributes, exported) in hidden.items():
            if value is None:
                state.variables.pop(name, None)
            else:
                state.variables[name] = value
            if state.attributes.get(name, "") != attributes:
                state.attributes = {**state.attributes, name: attributes}
            if name in state.exported:
                self.unexport(name)
            if name in exported:
                self.export(name, exported[name])

    def value_of(self, node: Assignment, associative: bool = False) -> Value:
        self.budget.position = node.position
        outer = self.target
        is_one_value = not any(isinstance(p, Literal) and " " in flat(p.text) for p in node.value)
        self.target = node.name if is_one_value and node.subscript is None else ""
        try:
            return self.text(node.value) if node.elements is None else self.array(node, associative)
        finally:
            self.target = outer

    def assign(self, node: Assignment, value: Value) -> None:
        if isinstance(target := self.resolve(node.name), str) and target != node.name:
            node = node._replace(name=target)
        name = node.name
        self.budget.position = node.position
        if name in self.given and self.is_overridden(node, value):
            self.used.add(name)
            value = self.say(self.given[name])
            if node.elements is not None:
                value = Array(dict(enumerate(map(self.say, self.given[name].split()))))
        elif self.required and name in self.required and not isinstance(value, Array) and not flat(value):
            value = self.unset(name, node.position)
        if isinstance(value, Array):
            self.put(name, value)
        else:
            self.assign_text(node, value)

    def is_overridden(self, node: Assignment, value: Value) -> bool:
        """`--set` replaces an assignment, but not one that builds on the variable, as `N=$((N * 2))` does."""
        if node.appends or node.subscript is not None:
            return False
        return (
            isinstance(value, Array)
            or isinstance(known(value), Unknown)
            or not _mentions(node.value, node.name)
        )

    def assign_text(self, node: Assignment, value: Text) -> None:
        name = node.name
        subscript = None if node.subscript is None else self.text(node.subscript)
        old: Text = ()
        if node.appends and (name in self.state.variables or not looks_like_options(value)):
            old = self.scalar(name) if subscript is None else self.element(name, subscript)
            old = () if name not in self.state.variables and unset_names(old) else old
        if self.has_attribute(name, "i"):
            value = (*old, *self.say("+0+"), *value) if old and flat(value) else old or value
        elif name not in self.state.variables and looks_like_options(value):
            # `ARGS="$ARGS --flag"` starts an option string.
            value = tuple(
                p for p in value if p.hole is None or p.hole.inputs != (name,) or hole_name(p.hole) != name
            )
        elif old:
            value = old + value
            self.budget.spend(len(value) // 200)
            self.budget.check_size(size(value) + 20 * len(value))
        hole = value[0].hole if flat(value[:2]) == HOLE else None
        if isinstance(hole, Hole) and len(value) == 1 and not hole.name.isidentifier():
            value = (value[0]._replace(hole=replace(hole, name=name)),)
        self.store(name, value, subscript)

    def array(self, node: Assignment, associative: bool) -> Value:
        stored = (
            self.state.variables.get(target) if isinstance(target := self.resolve(node.name), str) else ()
        )
        old = as_array(stored)
        if node.appends and stored and not isinstance(stored, Array):
            self.uncounted.update(piece.hole for piece in stored if piece.hole is not None)
        array = Array(dict(old.items) if node.appends else {}, associative or old.associative)
        self.budget.spend(len(array.items) // 100)
        index = 0 if array.associative else int(max(array.items, default=-1)) + 1
        # Among a program's flags, a glob stays as it is written.
        holds_options = looks_like_options(self.say(literal_text(node.elements)))
        for subscript, word in node.elements or ():
            if subscript is None and array.associative:
                return self.derived(
                    Unknown("keys and values in pairs are not evaluated", node.position), node.name
                )
            if subscript is None:
                for field in (self.fields if holds_options else self.listed)(word):
                    array.items[index] = field
                    index += 1
                self.budget.check_count(len(array.items))
                continue
            key = self.key(array, self.text(subscript))
            if isinstance(key, Unknown):
                return self.derived(key, node.name)
            array.items[key] = self.text(word) or self.say("")
            index = key + 1 if isinstance(key, int) else index
        return array

    def hide(self, name: str) -> None:
        if self.shadowed and name not in self.shadowed[-1]:
            self.shadowed[-1][name] = self.save(name)
            self.state.variables[name] = ()


def _mentions(parts: Parts, name: str) -> bool:
    for part in parts:
        if isinstance(part, ParameterExpansion):
            if part.name == name:
                return True
        elif not isinstance(part, (Literal, Opaque)) and re.search(
            rf"\b{name}\b", " ".join(_spellings(part))
        ):
            return True
    return False


def _spellings(node: object) -> Iterator[str]:
    """The variable names and literal text within an arithmetic expansion or a command substitution."""
    pending = [node]
    while pending:
        node = pending.pop()
        if isinstance(node, ParameterExpansion):
            yield node.name
        elif isinstance(node, Literal):
            yield flat(node.text)
        elif isinstance(node, (tuple, list)):
            pending.extend(node)
