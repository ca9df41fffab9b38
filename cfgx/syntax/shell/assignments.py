"""Assignments to variables and arrays, and how `--set` overrides them."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping

from cfgx.base.values import Unknown
from cfgx.syntax.shell.expansion import Expander
from cfgx.syntax.shell.nodes import Assignment, Literal, Opaque, ParameterExpansion, Parts
from cfgx.syntax.shell.results import Hole
from cfgx.syntax.shell.state import Array, Value, as_array, looks_like_options
from cfgx.syntax.shell.text import HOLE, Text, flat, known, size, unset_names


class Assigner(Expander):
    """The part of the shell that assigns and declares variables."""

    exports_all = False
    shadowed: list[dict[str, Value | None]]
    """For each running function, the values that its locals hide."""
    required: frozenset[str] | None = None
    """Set to read on past the script's own checks: the variables that its options would have filled."""

    def restore(self, hidden: Mapping[str, Value | None]) -> None:
        for name, value in hidden.items():
            if value is None:
                self.state.variables.pop(name, None)
            else:
                self.state.variables[name] = value

    def assign(self, node: Assignment, hides: bool = False, associative: bool = False) -> None:
        """`hides` makes the variable local, once its value has been expanded."""
        name = node.name
        self.budget.position = node.position
        outer = self.target
        is_one_value = not any(isinstance(p, Literal) and " " in flat(p.text) for p in node.value)
        self.target = name if is_one_value and node.subscript is None else ""
        try:
            value = self.text(node.value) if node.elements is None else self.array(node, associative)
        finally:
            self.target = outer
        self.budget.position = node.position
        if hides:
            self.hide(name)
        if name in self.given and self.is_overridden(node, value):
            self.used.add(name)
            value = self.say(self.given[name])
            if node.elements is not None:
                value = Array(dict(enumerate(map(self.say, self.given[name].split()))))
        elif self.required and name in self.required and not isinstance(value, Array) and not flat(value):
            value = self.unset(name, node.position)
        if isinstance(value, Array):
            self.state.variables[name] = value
        else:
            self.assign_text(node, value)
        if self.exports_all:
            self.state.exported |= {name}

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
        if node.appends and name in self.state.variables:
            old = self.scalar(name) if subscript is None else self.element(name, subscript)
        if name in self.state.integers:
            value = self.from_number(self.calculate((*old, *self.say("+0+"), *value) if value else old), name)
        elif name not in self.state.variables and looks_like_options(value):
            # `ARGS="$ARGS --flag"` starts an option string.
            value = tuple(piece for piece in value if unset_names((piece,)) != (name,))
        elif old:
            value = old + value
            self.budget.spend(len(value) // 200)
            self.budget.check_size(size(value) + 20 * len(value))
        hole = value[0].hole if flat(value[:2]) == HOLE else None
        if isinstance(hole, Hole) and len(value) == 1 and not hole.name.isidentifier():
            value = (value[0]._replace(hole=Hole(hole.reason, hole.position, hole.inputs, name, hole.unset)),)
        self.store(name, value, subscript)

    def array(self, node: Assignment, associative: bool) -> Value:
        old = as_array(self.state.variables.get(node.name))
        array = Array(dict(old.items) if node.appends else {}, associative or old.associative)
        self.budget.spend(len(array.items) // 100)
        index = 0 if array.associative else int(max(array.items, default=-1)) + 1
        for subscript, word in node.elements or ():
            if subscript is None:
                for field in self.fields(word):
                    array.items[str(index) if array.associative else index] = field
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
            self.shadowed[-1][name] = self.state.variables.get(name)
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
