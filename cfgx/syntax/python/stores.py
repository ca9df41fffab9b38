"""What the script assigns to objects that are known by their form only, such as `os.environ`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from cfgx.base.values import Unknown
from cfgx.syntax.python.branches import narrow, otherwise
from cfgx.syntax.python.operators import MAX_LEAVES
from cfgx.syntax.python.tracing import leaves
from cfgx.syntax.python.values import MISSING, Attribute, Choice, Item, Store, Symbol

if TYPE_CHECKING:
    from cfgx.syntax.python.evaluator import Evaluator

ENVIRON = Symbol("os.environ")
_ALL_VARIABLES = Symbol("<all variables>")
_UNSET_VARIABLES = Symbol("<unset variables>")


def environment_variable(ev: Evaluator, name: str, default: Any) -> Any:
    """A variable that the script has removed is stored as None."""
    if default is None:
        default = Unknown(f"the environment variable {name} is set outside the file", ev.here(), (name,))
    if name in ev.inputs.given:
        ev.claim(name)
        found = ev.inputs.given[name]
    else:
        outer = ev.inputs.environment.get(name, MISSING)
        if outer is MISSING and ev.inputs.may_set and (why := ev.inputs.may_set(name)) is not None:
            outer = Unknown(why.reason, why.position, (name,))
        if name not in ev.inputs.fixed_variables:
            outer = _unless_changed(ev, _ALL_VARIABLES, name, outer)
        found = otherwise(ev, outer, _unless_changed(ev, _UNSET_VARIABLES, name, default))
    return _unless_removed(recalled(ev, Item(ENVIRON, name), found), default)


def _unless_changed(ev: Evaluator, marker: Symbol, name: str, value: Any) -> Any:
    reasons = leaves(narrow(ev, ev.stored.get(marker, MISSING)))
    return Unknown(reasons[0].reason, reasons[0].position, (name,)) if reasons else value


def _unless_removed(value: Any, default: Any) -> Any:
    if isinstance(value, Choice) and value.leaves <= MAX_LEAVES:
        yes, no = (_unless_removed(side, default) for side in value.alternatives)
        return Choice(value.condition, (yes, no), value.position)
    return default if value is None else value


def forget_environment(ev: Evaluator, why: Unknown, name: str | None) -> None:
    """The variable `name` may have changed; without a name, any of them."""
    stored = [key for key in ev.stored if isinstance(key, Item) and key.owner == ENVIRON]
    for key in [*stored, _ALL_VARIABLES] if name is None else [Item(ENVIRON, name)]:
        ev.put(ev.stored, key, why)


def forget_unset_variables(ev: Evaluator, why: Unknown) -> None:
    ev.put(ev.stored, _UNSET_VARIABLES, why)


def record_store(ev: Evaluator, target: Attribute | Item, value: Any, *, remember: bool) -> None:
    ev.stores.append(Store(target, value, ev.here(), tuple(ev.guards), tuple(ev.loops), len(ev.calls)))
    if remember:
        ev.spend(len(ev.stored) // 4)
        ev.put(ev.stored, target, value)


def recalled(ev: Evaluator, target: Attribute | Item, default: Any) -> Any:
    found = narrow(ev, ev.stored.get(target, MISSING))
    return otherwise(ev, found, default)
