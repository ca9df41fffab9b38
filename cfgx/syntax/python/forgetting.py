"""Making values unknown, where something that was not followed may have changed them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from cfgx.base.values import Table, Unknown
from cfgx.syntax.python.sequences import blur
from cfgx.syntax.python.stores import ENVIRON, forget_environment
from cfgx.syntax.python.tracing import leaves
from cfgx.syntax.python.values import (
    MISSING,
    SPREAD,
    Attribute,
    Choice,
    Comprehension,
    Item,
    LoopItem,
    Namespace,
    Operation,
    Symbol,
    Symbolic,
)

if TYPE_CHECKING:
    from cfgx.syntax.python.evaluator import Evaluator

ANY_KEY = object()
CHANGING_METHODS = frozenset(
    {"add", "append", "clear", "discard", "extend", "insert", "pop", "popitem", "remove", "reverse"}
    | {"setdefault", "sort", "update", "move_to_end", "__setitem__", "__delitem__", "__ior__", "__setattr__"}
    | {"difference_update", "intersection_update", "symmetric_difference_update"}
)
MAX_ALIAS_DEPTH = 6
_SAME_ELEMENTS = frozenset(
    {"*", "and", "or", "enumerate", "items", "list", "reversed", "sorted", "tuple", "values", "zip"}
)
_NOT_SETTINGS = ("ArgumentParser", "Enum", "file")


def containers(value: Any, depth: int = 0) -> list[Any]:
    """The script's own dicts, lists and objects that a value may be, also where it is known by form only."""
    if not isinstance(value, Symbolic):
        return [value] if isinstance(value, dict | list | set | tuple) else []
    found: list[Any] = []
    for leaf in leaves(value) if depth < MAX_ALIAS_DEPTH else ():
        match leaf:
            case dict() | list() | set() | tuple() | Symbol(name=ENVIRON.name):
                found.append(leaf)
            case Namespace() if leaf.kind not in _NOT_SETTINGS:
                found.append(leaf)
            case Item(owner=LoopItem() as pair, key=int()) if isinstance(pair.loop.iterable, Operation):
                found += containers(pair, depth + 1)
            case Item(owner=owner, key=key) | Attribute(owner=owner, name=key):
                found += members(containers(owner, depth + 1), key, depth + 1)
            case Operation(op="getattr", operands=(owner, *_)):
                found += members(containers(owner, depth + 1), ANY_KEY, depth + 1)
            case LoopItem():
                found += members(containers(leaf.loop.iterable, depth + 1), ANY_KEY, depth + 1)
            case Operation() if leaf.op in _SAME_ELEMENTS:
                found += [each for operand in leaf.operands for each in containers(operand, depth + 1)]
            case Comprehension():
                found.append((leaf.element,))
    return list({id(each): each for each in found}.values())


def members(owners: Iterable[Any], key: Any, depth: int = 0) -> list[Any]:
    """The containers that these hold under `key`; under any key unless that is a word."""
    held: list[Any] = []
    for owner in owners:
        inner = owner.attributes if isinstance(owner, Namespace) else owner
        if key == "__dict__":
            held.append(inner)
        elif isinstance(inner, dict):
            held += [inner.get(key)] if isinstance(key, str) else inner.values()
        elif not isinstance(inner, Symbol) and not isinstance(key, str):
            held += inner
    return [each for value in held for each in containers(value, depth)]


def forget(ev: Evaluator, value: Any, reason: str) -> None:
    """Everything that can be reached from `value` may have changed."""
    pending, seen = containers(value), set()
    while pending:
        owner = pending.pop()
        if id(owner) not in seen:
            seen.add(id(owner))
            pending += members([owner], ANY_KEY)
            forget_key(ev, owner, ANY_KEY, reason)


def forget_key(ev: Evaluator, owner: Any, key: Any, reason: str) -> None:
    """One entry of a container may have been set or deleted; any entry unless `key` is a word."""
    unknown = Unknown(reason, ev.here())
    table = owner.attributes if isinstance(owner, Namespace) else owner
    if isinstance(table, Symbol):
        forget_environment(ev, unknown, key if isinstance(key, str) else None)
    elif isinstance(table, list | set):
        blur(ev, table)
    elif isinstance(table, Table):
        for name in [key] if isinstance(key, str) else list(table):
            before = table.get(name, MISSING)
            is_given = table is not owner and name in ev.inputs.given and name in ev.used
            if before is MISSING:
                ev.put(table, name, Choice(unknown, (unknown, MISSING), ev.here()))
            elif not is_given and _is_setting(before, with_containers=isinstance(key, str)):
                inputs = (name,) if table is not owner and name in ev.command_line.declared else ()
                ev.put(table, name, Unknown(reason, ev.here(), inputs), table.where(name))
        if not isinstance(key, str) and SPREAD not in table:
            ev.put(table, SPREAD, unknown)


def forget_aliases(ev: Evaluator, owner: Any, key: Any) -> None:
    """An entry is set or deleted in a value that is known by form only, and may be one of the script's."""
    for each in containers(owner):
        forget_key(
            ev,
            each,
            key,
            "the script may change it here, through a value that is known only when the code runs",
        )


def forget_variables(ev: Evaluator, names: Table, reason: str) -> None:
    """Any variable of a scope may have been assigned. Its imports and functions are taken to stay."""
    for name, value in list(names.items()):
        if isinstance(name, str) and not name.startswith("__") and not isinstance(value, Symbol):
            forget(ev, value, reason)
            if _is_setting(value, with_containers=False) and name not in ev.inputs.given:
                ev.put(names, name, Unknown(reason, ev.here(), (name,)), names.where(name))


def _is_setting(value: Any, *, with_containers: bool) -> bool:
    """A model or an optimizer has no value to lose, and the calls on it have to stay recognisable."""
    return any(
        with_containers
        if isinstance(leaf, dict | list | set) or (isinstance(leaf, Namespace) and leaf.kind != "Enum")
        else isinstance(leaf, Symbol | Namespace) or not isinstance(leaf, Symbolic | Unknown)
        for leaf in leaves(value)
    )
