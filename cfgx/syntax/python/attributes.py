"""Attributes of objects, classes, modules and symbolic values."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Any

from cfgx.base.values import Table, Unknown
from cfgx.syntax.python.branches import each, fault, narrow, otherwise, present
from cfgx.syntax.python.forgetting import ANY_KEY, forget_aliases, forget_key
from cfgx.syntax.python.items import lookup
from cfgx.syntax.python.modules import imported, load_module
from cfgx.syntax.python.operators import SCALARS, is_small_choice
from cfgx.syntax.python.stores import recalled, record_store
from cfgx.syntax.python.values import (
    MISSING,
    SPREAD,
    Attribute,
    Class,
    Function,
    Item,
    Namespace,
    Operation,
    Symbol,
    render,
)

if TYPE_CHECKING:
    from cfgx.syntax.python.evaluator import Evaluator


def get_attribute(ev: Evaluator, owner: Any, name: str, default: Any = MISSING) -> Any:
    if is_small_choice(owner):
        return each(ev, owner, lambda side: get_attribute(ev, side, name, default))
    attribute = Attribute(owner, name, ev.here())
    if isinstance(owner, Symbol):
        return recalled(ev, attribute, imported(ev, Symbol(f"{owner.name}.{name}", ev.here())))
    if isinstance(owner, Namespace | Class):
        found = _member(ev, owner, name)
        if found is MISSING and default is MISSING:
            return fault(ev, "AttributeError", f"`{render(owner)}` has no attribute `{name}`")
        return present(ev, found) if default is MISSING else otherwise(ev, found, default)
    if isinstance(owner, dict) and not hasattr(dict, name):
        # Configuration objects are mappings that are also read by attribute.
        found = lookup(ev, owner, name)
        if found is not MISSING or default is not MISSING:
            return present(ev, found) if default is MISSING else otherwise(ev, found, default)
        return fault(ev, "AttributeError", f"`{name}` is not set")
    if isinstance(owner, PurePosixPath) and name in ("parent", "parents", "name", "stem", "suffix"):
        return tuple(owner.parents) if name == "parents" else getattr(owner, name)
    if isinstance(owner, Operation) and owner.op == "super":
        cls, instance = owner.operands
        found = inherited(ev, cls.bases, name)
        if found is MISSING and name == "__setattr__":
            return Attribute(instance, name, ev.here())
        return attribute if found is MISSING else _bound(ev, found, instance)
    if isinstance(owner, (*SCALARS, list, tuple)) and default is not MISSING and not hasattr(owner, name):
        return default
    return recalled(ev, attribute, attribute)


def _member(ev: Evaluator, owner: Namespace | Class, name: str) -> Any:
    if name == "__dict__":
        return owner.attributes
    cls = owner if isinstance(owner, Class) else owner.cls
    if isinstance(owner, Namespace) and name in owner.attributes:
        return narrow(ev, owner.attributes[name])
    if cls is not None and name in ("__class__", "__name__"):
        return cls if name == "__class__" else cls.node.name
    found = inherited(ev, (cls,), name)
    if found is not MISSING:
        return _bound(ev, found, owner)
    if isinstance(owner, Namespace) and not name.startswith("__") and has_method(ev, owner, "__getattr__"):
        return call_special(ev, owner, "__getattr__", name)
    if SPREAD in owner.attributes:
        return Item(owner.attributes[SPREAD], name, ev.here())
    if isinstance(owner, Namespace) and owner.open:
        if name in ev.inputs.given:
            ev.used.add(name)
            return literal(ev.inputs.given[name])
        reason = f"the argument `{name}` is declared by a library and is not on the launch line"
        return ev.stored.setdefault((owner, name), Unknown(reason, ev.here(), (name,)))
    if isinstance(owner, Class) or owner.kind in ("file", "ArgumentParser"):
        return Attribute(owner, name, ev.here())
    return MISSING


def inherited(ev: Evaluator, classes: Sequence[Any], name: str) -> Any:
    for cls in classes:
        ev.spend()
        if isinstance(cls, Class):
            found = cls.attributes[name] if name in cls.attributes else inherited(ev, cls.bases, name)
            if found is not MISSING:
                return found
    return MISSING


def _bound(ev: Evaluator, member: Any, owner: Any) -> Any:
    if not isinstance(member, Function) or member.kind == "staticmethod":
        return member
    if member.kind == "classmethod":
        owner = owner.cls if isinstance(owner, Namespace) else owner
    elif isinstance(owner, Class):
        return member
    method = Function(member.node, member.position or ev.here(), member.closure, member.defaults)
    method.owner, method.bound = member.owner, (owner,)
    method.is_cached, method.hidden_by = member.is_cached, member.hidden_by
    return ev.invoke(method, (), Table()) if member.kind == "property" else method


def has_method(ev: Evaluator, owner: Any, name: str) -> bool:
    """Whether the project's class of an object defines it, and that code is not running already."""
    method = inherited(ev, (owner.cls,), name) if isinstance(owner, Namespace) and owner.cls else MISSING
    return isinstance(method, Function) and all(node is not method.node for node, _ in ev.functions.running)


def call_special(ev: Evaluator, owner: Namespace, name: str, *args: Any) -> Any:
    return ev.invoke(_bound(ev, inherited(ev, (owner.cls,), name), owner), args, Table())


def set_attribute(ev: Evaluator, owner: Any, name: str, value: Any) -> None:
    if is_small_choice(owner):
        each(ev, owner, lambda side: set_attribute(ev, side, name, value))
    elif has_method(ev, owner, "__setattr__"):
        call_special(ev, owner, "__setattr__", name, value)
    elif has_method(ev, owner, f"{name}.setter"):
        call_special(ev, owner, f"{name}.setter", value)
    elif isinstance(owner, Namespace) and name == "__dict__":
        forget_key(ev, owner, ANY_KEY, "the script replaces the object's `__dict__`")
    elif isinstance(owner, Namespace | Class):
        ev.put(owner.attributes, name, value)
    elif isinstance(owner, Table):
        ev.put(owner, name, value)
    elif isinstance(owner, Symbol) and (module := load_module(ev, owner.name)) is not None:
        ev.put(module.names, name, value)
    else:
        forget_aliases(ev, owner, name)
        record_store(ev, Attribute(owner, name, ev.here()), value, remember=True)


def literal(text: str) -> Any:
    """The value that a word from a command line spells."""
    if text.lower() in ("true", "false", "none"):
        return {"true": True, "false": False, "none": None}[text.lower()]
    for kind in (int, float):
        try:
            return kind(text)
        except ValueError:
            continue
    return text
