"""The project's own classes, dataclasses and enums."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from cfgx.base.values import Table, Unknown
from cfgx.syntax.python.attributes import get_attribute, inherited
from cfgx.syntax.python.branches import otherwise
from cfgx.syntax.python.comparisons import compare
from cfgx.syntax.python.functions import last_name
from cfgx.syntax.python.items import keyword_argument
from cfgx.syntax.python.library.model import NOT_HANDLED
from cfgx.syntax.python.scopes import Scope
from cfgx.syntax.python.values import MISSING, Call, Class, Function, Item, Namespace, Symbol

if TYPE_CHECKING:
    from cfgx.syntax.python.evaluator import Evaluator

_PLAIN_BASES = frozenset({"object", "abc.ABC", "typing.NamedTuple", "typing.Generic", "typing.Protocol"})


def define_class(ev: Evaluator, node: ast.ClassDef) -> Class:
    module = ev.scope.module.names.get("__name__")
    name = node.name if ev.scope.module is ev.entry else f"{module}.{node.name}"
    cls = Class(node, name, [ev.value(base) for base in node.bases], ev.here(node))
    outer = ev.scope
    ev.scope = Scope(outer.path, outer)
    ev.scope.names = ev.heap.new(cls.attributes)
    cls.attributes["__qualname__"] = node.name
    try:
        ev.block(node.body)
    finally:
        ev.scope = outer
    bases = [base.name for base in cls.bases if isinstance(base, Symbol)]
    for key, member in cls.attributes.items():
        if isinstance(member, Function):
            member.owner = member.innermost.owner = cls
        elif any(base.startswith("enum.") for base in bases) and not key.startswith("_"):
            cls.attributes[key] = entry = Namespace("Enum", cls.attributes.where(key), cls)
            entry.attributes.update(name=key, value=member)
    if "typing.NamedTuple" in bases or "dataclass" in map(last_name, node.decorator_list):
        of_bases = [name for base in cls.bases if isinstance(base, Class) for name in base.fields or ()]
        own = [
            s.target.id for s in node.body if isinstance(s, ast.AnnAssign) and isinstance(s.target, ast.Name)
        ]
        cls.fields = list(dict.fromkeys([*of_bases, *own]))
    return cls


def instantiate(ev: Evaluator, cls: Class, args: Sequence[Any], kwargs: Table) -> Any:
    if not _is_plain_class(ev, cls):
        for member in cls.attributes.values():
            is_member = isinstance(member, Namespace) and member.kind == "Enum" and len(args) == 1
            if is_member and compare(ev, "==", member.attributes["value"], args[0]) is True:
                return member
        return NOT_HANDLED
    instance = instance_of(ev, cls)
    if inherited(ev, (cls,), "__init__") is not MISSING:
        made = ev.invoke(get_attribute(ev, instance, "__init__"), args, kwargs)
        return NOT_HANDLED if isinstance(made, Call) else instance
    for at, name in enumerate(cls.fields or ()):
        value = args[at] if at < len(args) else keyword_argument(ev, kwargs, name)
        where = kwargs.positions.get(name) or cls.attributes.where(name)
        instance.attributes.put(name, otherwise(ev, value, _field_default(ev, cls, name)), where)
    if inherited(ev, (cls,), "__post_init__") is not MISSING:
        ev.invoke(get_attribute(ev, instance, "__post_init__"), (), Table())
    return instance


def instance_of(ev: Evaluator, cls: Class) -> Namespace:
    instance = Namespace(cls.node.name, ev.here(), cls)
    ev.heap.new(instance.attributes)
    return instance


def _field_default(ev: Evaluator, cls: Class, name: str) -> Any:
    default = inherited(ev, (cls,), name)
    if isinstance(default, Call) and default.name == "dataclasses.field":
        if "default_factory" in default.kwargs:
            return ev.invoke(default.kwargs["default_factory"], (), Table())
        default = default.kwargs.get("default", MISSING)
    return Unknown(f"the field `{name}` is given no value", ev.here()) if default is MISSING else default


def _is_plain_class(ev: Evaluator, cls: Any) -> bool:
    ev.spend()
    if isinstance(cls, Class):
        return all(map(partial(_is_plain_class, ev), cls.bases))
    cls = cls.owner if isinstance(cls, Item) else cls
    return isinstance(cls, Symbol) and cls.name in _PLAIN_BASES
