"""The values that are known by their form only."""

import ast
from collections.abc import Sequence
from typing import Any, NamedTuple

from cfgx.base.values import Position, Table, Unknown

MAX_COMPARED_DEPTH = 6


class Symbolic:
    """A value that is known by its form only. It compares by identity unless its class says otherwise."""

    __slots__ = ("position",)
    position: Position | None

    def parts(self) -> Sequence[Any]:
        """The values that this one is made of."""
        return ()

    def __repr__(self) -> str:
        from cfgx.syntax.python.values.rendering import render

        return f"<{type(self).__name__} {render(self)}>"


class Symbol(Symbolic):
    """An imported name, fully qualified (`torch.optim.AdamW`), or a builtin (`len`). Equal by name."""

    __slots__ = ("name",)

    def __init__(self, name: str, position: Position | None = None) -> None:
        self.name, self.position = name, position

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Symbol) and other.name == self.name

    def __hash__(self) -> int:
        return hash(self.name)


class Parameter(Symbolic):
    """An argument that nobody supplied."""

    __slots__ = ("name",)

    def __init__(self, name: str, position: Position | None = None) -> None:
        self.name, self.position = name, position


class Attribute(Symbolic):
    """`owner.name`. Equal when the owner and the name are."""

    __slots__ = ("name", "owner")

    def __init__(self, owner: Any, name: str, position: Position | None = None) -> None:
        self.owner, self.name, self.position = owner, name, position

    def parts(self) -> Sequence[Any]:
        return (self.owner,)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Attribute) and other.name == self.name and same(other.owner, self.owner)

    def __hash__(self) -> int:
        return hash(self.name)


class Item(Symbolic):
    """`owner[key]`; also a name of `a, b = owner`, with its index as the key. Equal when both parts are."""

    __slots__ = ("key", "owner")

    def __init__(self, owner: Any, key: Any, position: Position | None = None) -> None:
        self.owner, self.key, self.position = owner, key, position

    def parts(self) -> Sequence[Any]:
        return (self.owner, self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Item) and same(other.key, self.key) and same(other.owner, self.owner)

    def __hash__(self) -> int:
        return hash(Item)


class Operation(Symbolic):
    """An operator on values of which at least one is symbolic.

    `op` is spelt as in Python: `+ - * / // % ** @ << >> & | ^ == != < <= > >= in`, `not in`, `is`, `is not`,
    `and`, `or`, `not`, and `neg`, `pos`, `~` for the other unary ones. `*` with one operand is a starred
    argument, `format` an f-string, and `slice` has three operands. Pure functions keep their name and are not
    calls: `any`, `len`, `max`, `int`, `enumerate`, `range`, `math.cos`.
    """

    __slots__ = ("op", "operands")

    def __init__(self, op: str, operands: Sequence[Any], position: Position | None = None) -> None:
        self.op, self.operands, self.position = op, tuple(operands), position

    def parts(self) -> Sequence[Any]:
        return self.operands


class Guard(NamedTuple):
    """A test that reading cannot decide, and the side of it on which the code lies. A leading `not` is
    folded into `taken`."""

    test: Any
    taken: bool


class Loop:
    """A loop whose body was read once.

    `iterable` is a real `range` where the bounds are known, else a value such as
    `Operation("enumerate", (loader,))`. For a `while` loop it is the test.
    """

    __slots__ = ("is_while", "iterable", "node", "position")

    def __init__(self, iterable: Any, node: ast.AST, position: Position, *, is_while: bool = False) -> None:
        self.iterable, self.node, self.position, self.is_while = iterable, node, position, is_while

    @property
    def count(self) -> int | None:
        """How often the body runs, where the iterable says so."""
        inner = self.iterable
        while isinstance(inner, Operation) and inner.op == "enumerate":
            inner = inner.operands[0]
        if isinstance(inner, range):
            return max(0, -((inner.start - inner.stop) // inner.step))
        return len(inner) if isinstance(inner, list | tuple) and not self.is_while else None


class LoopItem(Symbolic):
    """The variable of a symbolic loop. In `for step, batch in ...`, `step` is `Item(LoopItem, 0)`."""

    __slots__ = ("loop",)

    def __init__(self, loop: Loop) -> None:
        self.loop, self.position = loop, loop.position

    def parts(self) -> Sequence[Any]:
        return (self.loop.iterable,)


class Carried(Symbolic):
    """A variable that a symbolic loop changes, such as a step counter, as it is when a pass begins.

    `initial` is its value before the loop, and `next` its value at the end of the pass, in terms of this one.
    """

    __slots__ = ("initial", "loop", "name", "next")

    def __init__(self, name: str, initial: Any, loop: Loop) -> None:
        self.name, self.initial, self.loop, self.position = name, initial, loop, loop.position
        self.next: Any = self

    def parts(self) -> Sequence[Any]:
        return (self.initial,)


class Comprehension(Symbolic):
    """`[element for ... in iterable if conditions]` over something symbolic.

    Every condition holds for a kept element; `not x` is `Operation("not", (x,))`. `loops` has one entry for
    each `for`. A dict comprehension's element is a `(key, value)` tuple. A list that is appended to inside a
    symbolic loop *holds* one of these for each `append`, marked `spliced`: it stands for all the elements
    that it adds. Among a Call's arguments, a list that holds nothing else has become that Comprehension.
    """

    __slots__ = ("conditions", "element", "loops", "spliced")

    def __init__(
        self, element: Any, loops: Sequence[Loop], conditions: Sequence[Any], position: Position | None
    ) -> None:
        self.element, self.position = element, position
        self.loops, self.conditions = tuple(loops), tuple(conditions)
        self.spliced = False

    @property
    def iterable(self) -> Any:
        return self.loops[-1].iterable

    def parts(self) -> Sequence[Any]:
        return (self.element, *(loop.iterable for loop in self.loops), *self.conditions)


class Choice(Symbolic):
    """`alternatives[0]` where `condition` holds, else `alternatives[1]`."""

    __slots__ = ("alternatives", "condition", "leaves", "may_be_missing")

    def __init__(self, condition: Any, alternatives: tuple[Any, Any], position: Position | None) -> None:
        self.condition, self.alternatives, self.position = condition, alternatives, position
        self.leaves: int = sum(side.leaves if isinstance(side, Choice) else 1 for side in alternatives)
        self.may_be_missing: bool = any(
            side is MISSING or (isinstance(side, Choice) and side.may_be_missing) for side in alternatives
        )

    def parts(self) -> Sequence[Any]:
        return (self.condition, *self.alternatives)


class Function(Symbolic):
    """A function or lambda of the project. `closure.lookup(name)` gives a free name's value, or `MISSING`."""

    __slots__ = (
        "bound",
        "called",
        "closure",
        "defaults",
        "hidden_by",
        "is_cached",
        "kind",
        "name",
        "node",
        "owner",
        "wraps",
    )

    def __init__(
        self,
        node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda,
        position: Position,
        closure: Any,
        defaults: dict[str, Any],
    ) -> None:
        self.node, self.position, self.closure, self.defaults = node, position, closure, defaults
        self.name: str = getattr(node, "name", "<lambda>")
        self.kind = ""  # or "staticmethod", "classmethod", "property"
        self.owner: Class | None = None
        self.bound: tuple[Any, ...] = ()
        self.called = False
        self.is_cached = False
        self.hidden_by = ""  # a decorator that is not followed
        self.wraps: Function | None = None  # what a decorator of the project made this one from

    @property
    def innermost(self) -> "Function":
        return self.wraps.innermost if self.wraps else self


class Class(Symbolic):
    """A class of the project. Calling one that has a library's class among its bases gives a `Call`."""

    __slots__ = ("attributes", "bases", "fields", "name", "node")

    def __init__(self, node: ast.ClassDef, name: str, bases: Sequence[Any], position: Position) -> None:
        self.node, self.name, self.bases, self.position = node, name, tuple(bases), position
        self.attributes = Table(position)
        self.fields: list[str] | None = None  # of a dataclass or NamedTuple


class Namespace(Symbolic):
    """An object with known attributes: parsed arguments, a SimpleNamespace, an instance of a `Class`.

    `kind` is the class's name. An `open` one may have further attributes, which a library added.
    """

    __slots__ = ("attributes", "cls", "kind", "open")

    def __init__(self, kind: str, position: Position | None, cls: Class | None = None) -> None:
        self.kind, self.position, self.cls = kind, position, cls
        self.attributes = Table(position)
        self.open = False

    def parts(self) -> Sequence[Any]:
        return (self.attributes,)


class Call(Symbolic):
    """A call that was not stepped into, and also the value that it returns.

    Tables and lists among the arguments are copies taken at the time of the call. `spread` holds each `**x`
    that could not be expanded into `kwargs`; a `*x` of that kind is `Operation("*", (x,))` in `args`.
    """

    __slots__ = ("args", "callee", "contexts", "fields", "guards", "kwargs", "loops", "node", "spread")
    position: Position

    def __init__(
        self, callee: Any, args: Sequence[Any], kwargs: Table, position: Position, node: ast.AST | None = None
    ) -> None:
        self.callee, self.args, self.kwargs = callee, tuple(args), kwargs
        self.position, self.node = position, node
        self.spread: tuple[Any, ...] = ()
        self.guards: tuple[Guard, ...] = ()
        self.loops: tuple[Loop, ...] = ()
        self.contexts: tuple[Any, ...] = ()
        self.fields: dict[Namespace, dict[Any, Any]] = {}  # the attributes that each object had at the time

    @property
    def name(self) -> str:
        """The callee's qualified name, or "" where it has none."""
        return self.callee.name if isinstance(self.callee, Symbol | Class | Function) else ""

    @property
    def method(self) -> str:
        """The last part of the callee: `step` for `optimizer.step()`, `AdamW` for `torch.optim.AdamW()`."""
        return self.callee.name if isinstance(self.callee, Attribute) else self.name.rpartition(".")[2]

    @property
    def owner(self) -> Any:
        """The object whose method is called, or None."""
        if isinstance(self.callee, Attribute):
            return self.callee.owner
        prefix = self.name.rpartition(".")[0]
        return Symbol(prefix, self.position) if prefix else None

    def argument(self, index: int | None, keyword: str, default: Any = None) -> Any:
        """An argument by position or keyword; an Unknown where a `*x` or `**x` may supply it."""
        if keyword in self.kwargs:
            return self.kwargs[keyword]
        if index is not None:
            for at, value in enumerate(self.args[: index + 1]):
                if is_starred(value):
                    return self._hidden(keyword, value, value)
                if at == index:
                    return value
        if self.spread:
            return self._hidden(keyword, Operation("**", self.spread[:1]), self.spread)
        return default

    def _hidden(self, keyword: str, shown: Any, sources: Any) -> Unknown:
        from cfgx.syntax.python.values.rendering import render
        from cfgx.syntax.python.values.settling import unknown_from

        return unknown_from(f"`{keyword}` may come from `{render(shown)}`", sources, self.position)

    def parts(self) -> Sequence[Any]:
        return (self.callee, *self.args, self.kwargs, *self.spread)


class Store(NamedTuple):
    """`target = value`, where the target is an `Attribute` or an `Item` of something symbolic."""

    target: Attribute | Item
    value: Any
    position: Position
    guards: tuple[Guard, ...]
    loops: tuple[Loop, ...]
    calls_before: int


MISSING = Symbol("<not set>")
"""The side of a `Choice` on which a name or a key does not exist."""

SPREAD = Symbol("**")
"""The key under which a Table holds something unknown that was merged into it: `{**x}`, `d[k] = v`."""


def is_starred(value: Any) -> bool:
    return isinstance(value, Operation) and value.op == "*" and len(value.operands) == 1


def same(left: Any, right: Any, depth: int = 0) -> bool:
    """Whether two values have the same form. Calls are the same only when they are one call."""
    if left is right:
        return True
    if type(left) is not type(right) or depth > MAX_COMPARED_DEPTH:
        return False
    if isinstance(left, Operation):
        return left.op == right.op and same(left.operands, right.operands, depth)
    if isinstance(left, list | tuple):
        return len(left) == len(right) and all(
            same(a, b, depth + 1) for a, b in zip(left, right, strict=True)
        )
    if isinstance(left, dict):
        return left.keys() == right.keys() and all(same(v, right[k], depth + 1) for k, v in left.items())
    return not isinstance(left, Unknown) and bool(left == right)
