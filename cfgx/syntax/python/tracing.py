"""Small questions about the symbolic values of a script."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from cfgx.base.values import Position, Unknown
from cfgx.syntax.python.values import Call, Carried, Guard, Operation, alternatives, in_words, same, walk


def leaves(value: Any) -> list[Any]:
    """What a value may be, looking through the variables that a loop carries."""
    found = []
    for leaf in alternatives(value):
        while isinstance(leaf, Carried):
            leaf = leaf.initial
        found += alternatives(leaf)
    return found


def terms(value: Any) -> Iterator[Any]:
    """A formula and its operands, without what calls were given."""
    pending, seen = [value], set()
    while pending:
        for leaf in alternatives(pending.pop()):
            if id(leaf) not in seen:
                seen.add(id(leaf))
                yield leaf
                pending += leaf.operands if isinstance(leaf, Operation) else ()


def is_under(call: Call, guard: Guard) -> bool:
    return any(other.taken == guard.taken and same(other.test, guard.test) for other in call.guards)


def exclude(first: Call, second: Call) -> bool:
    """Whether two calls lie on opposite sides of one test."""
    return any(is_under(second, Guard(guard.test, not guard.taken)) for guard in first.guards)


def guards_beyond(call: Call, others: Sequence[Call]) -> list[Guard]:
    """The tests that `call` lies under, and that not all of `others` do."""
    return [guard for guard in call.guards if not all(is_under(other, guard) for other in others)]


def undecided(what: str, tests: Iterable[Any], position: Position | None) -> Unknown:
    tests = list(tests)
    inputs = [
        name for test in tests for part in terms(test) if isinstance(part, Unknown) for name in part.inputs
    ]
    cause = "is decided when the code runs"
    if tests:
        cause = f"depends on whether {in_words(tests[0], 'a long condition holds')}"
    return Unknown(f"{what} {cause}", position, tuple(dict.fromkeys(inputs)))


def receiver(call: Call) -> str:
    """The last name before the method, as the script spells it: `optim` in `self.optim.step()`."""
    function = call.node.func if isinstance(call.node, ast.Call) else None
    owner = function.value if isinstance(function, ast.Attribute) else None
    return str(getattr(owner, "attr", None) or getattr(owner, "id", "")).lower()


def calls_in(value: Any) -> list[Call]:
    return [part for part in walk(value) if isinstance(part, Call)]


def agreed(values: Sequence[Any], otherwise: Unknown) -> Any:
    """The one value that all of `values` are."""
    first = values[0]
    alike = all(
        value == first or (isinstance(first, Unknown) and isinstance(value, Unknown)) for value in values
    )
    return first if alike else otherwise
