"""What the script assigns to objects that are known by their form only, such as `os.environ`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from cfgx.base.values import Unknown
from cfgx.syntax.python.branches import narrow, otherwise
from cfgx.syntax.python.values import MISSING, Attribute, Item, Store, Symbol

if TYPE_CHECKING:
    from cfgx.syntax.python.evaluator import Evaluator

ENVIRON = Symbol("os.environ")


def environment_variable(ev: Evaluator, name: str, default: Any) -> Any:
    found = default
    if name in ev.inputs.given:
        ev.claim(name)
        found = ev.inputs.given[name]
    elif name in ev.inputs.environment:
        found = ev.inputs.environment[name]
    elif default is None:
        found = Unknown(f"the environment variable {name} is set outside the file", ev.here(), (name,))
    return recalled(ev, Item(ENVIRON, name), found)


def record_store(ev: Evaluator, target: Attribute | Item, value: Any, *, remember: bool) -> None:
    ev.stores.append(Store(target, value, ev.here(), tuple(ev.guards), tuple(ev.loops), len(ev.calls)))
    if remember:
        ev.spend(len(ev.stored) // 4)
        ev.put(ev.stored, target, value)


def recalled(ev: Evaluator, target: Attribute | Item, default: Any) -> Any:
    found = narrow(ev, ev.stored.get(target, MISSING))
    return otherwise(ev, found, default)
