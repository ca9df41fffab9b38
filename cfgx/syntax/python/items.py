"""Reading and writing `owner[key]`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from cfgx.base.values import Position, Table, Unknown
from cfgx.syntax.python.branches import each, fault, narrow, otherwise, present, python_fault
from cfgx.syntax.python.forgetting import forget_aliases
from cfgx.syntax.python.heap import may_be_missing
from cfgx.syntax.python.operators import PYTHON_ERRORS, is_small_choice
from cfgx.syntax.python.sequences import blur, elements
from cfgx.syntax.python.stores import ENVIRON, environment_variable, recalled, record_store
from cfgx.syntax.python.values import (
    MISSING,
    SPREAD,
    Choice,
    Item,
    Namespace,
    Operation,
    Symbol,
    Symbolic,
    render,
)

if TYPE_CHECKING:
    from cfgx.syntax.python.evaluator import Evaluator


def update(ev: Evaluator, table: Table, other: Any) -> None:
    """`table.update(other)`. What cannot be listed may replace any key that is there."""
    if isinstance(other, dict):
        ev.spend(len(other) // 2)
        for key, value in sorted(other.items(), key=lambda pair: pair[0] is not SPREAD):
            where = other.where(key) if isinstance(other, Table) else None
            if key is SPREAD:
                update(ev, table, value)
            elif may_be_missing(value) and key in table:
                ev.put(table, key, otherwise(ev, value, table[key]), where)
            else:
                ev.put(table, key, value, where)
    elif is_small_choice(other):
        each(ev, other, lambda side: update(ev, table, side))
    elif (pairs := elements(ev, other)) is not None and all(
        isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs
    ):
        for key, value in pairs:
            set_item(ev, table, key, value)
    else:
        ev.spend(len(table))
        for key, value in list(table.items()):
            test = Operation("in", (key, other), ev.here())
            replaced = Choice(test, (Item(other, key, ev.here()), value), ev.here())
            ev.put(table, key, replaced, table.where(key))
        ev.put(table, SPREAD, other)


def lookup(ev: Evaluator, table: dict[Any, Any], key: Any) -> Any:
    """A key's value, MISSING where it is absent."""
    if not ev.heap.is_key(key) or (isinstance(key, Symbol) and key not in table):
        return Item(table, key, ev.here())
    if key not in table and SPREAD in table:
        return Item(table[SPREAD], key, ev.here())
    return narrow(ev, table.get(key, MISSING))


def keyword_argument(ev: Evaluator, kwargs: Table, name: str) -> Any:
    """A keyword argument, which may hide in an unknown `**`."""
    if name not in kwargs and SPREAD in kwargs:
        return Item(kwargs[SPREAD], name, ev.here())
    return kwargs.get(name, MISSING)


def get_item(ev: Evaluator, owner: Any, key: Any) -> Any:
    if is_small_choice(owner):
        return each(ev, owner, lambda side: get_item(ev, side, key))
    if is_small_choice(key) and not isinstance(owner, Symbolic):
        return each(ev, key, lambda side: get_item(ev, owner, side))
    if isinstance(owner, dict):
        found = lookup(ev, owner, key)
        return (
            fault(ev, "KeyError", f"there is no key {render(key)}")
            if found is MISSING
            else present(ev, found)
        )
    if isinstance(owner, Namespace) and owner.cls is not None and owner.cls.fields and isinstance(key, int):
        owner = tuple(owner.attributes.values())
    if isinstance(key, int | slice) and (
        isinstance(owner, str | bytes | range)
        or (isinstance(owner, list | tuple) and ev.heap.is_exact(owner))
    ):
        try:
            found = owner[key]
        except PYTHON_ERRORS as error:
            return python_fault(ev, error)
        return ev.heap.new(found) if isinstance(key, slice) and isinstance(found, list) else narrow(ev, found)
    if owner == ENVIRON and isinstance(key, str):
        return environment_variable(ev, key, None)
    if isinstance(owner, Unknown):
        return owner
    item = Item(owner, key, ev.here())
    return recalled(ev, item, item) if isinstance(key, str) else item


def set_item(ev: Evaluator, owner: Any, key: Any, value: Any, position: Position | None = None) -> None:
    if is_small_choice(owner):
        each(ev, owner, lambda side: set_item(ev, side, key, value, position))
    elif isinstance(owner, Table):
        # An imported constant may spell any of the words that are keys already.
        if ev.heap.is_key(key) and not (isinstance(key, Symbol) and any(isinstance(k, str) for k in owner)):
            ev.put(owner, key, value, position)
        elif is_small_choice(key):
            each(ev, key, lambda side: set_item(ev, owner, side, value, position))
        else:
            update(ev, owner, Operation("dict", (key, value), ev.here()))
    elif isinstance(owner, list):
        ev.heap.touch(owner)
        if isinstance(key, int) and ev.heap.is_exact(owner) and -len(owner) <= key < len(owner):
            owner[key] = value
        else:
            blur(ev, owner)
    else:
        if not (owner == ENVIRON and isinstance(key, str)):
            forget_aliases(ev, owner, key)
        record_store(ev, Item(owner, key, ev.here()), value, remember=isinstance(key, str))
