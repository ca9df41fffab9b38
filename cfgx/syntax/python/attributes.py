"""Attributes of objects, classes, modules and symbolic values."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import Any

from cfgx.base.values import Table, Unknown
from cfgx.syntax.python.objects import Objects
from cfgx.syntax.python.operators import (
    SCALARS,
    is_small_choice,
)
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


class Attributes(Objects):
    def get_attribute(self, owner: Any, name: str, default: Any = MISSING) -> Any:
        if is_small_choice(owner):
            return self.each(owner, lambda side: self.get_attribute(side, name, default))
        attribute = Attribute(owner, name, self.here())
        if isinstance(owner, Symbol):
            return self.recalled(attribute, self.imported(Symbol(f"{owner.name}.{name}", self.here())))
        if isinstance(owner, Namespace | Class):
            found = self._member(owner, name)
            if found is MISSING and default is MISSING:
                return self.fault("AttributeError", f"`{render(owner)}` has no attribute `{name}`")
            return self.present(found) if default is MISSING else self.otherwise(found, default)
        if isinstance(owner, dict) and not hasattr(dict, name):
            # Configuration objects are mappings that are also read by attribute.
            found = self.lookup(owner, name)
            if found is not MISSING or default is not MISSING:
                return self.present(found) if default is MISSING else self.otherwise(found, default)
            return self.fault("AttributeError", f"`{name}` is not set")
        if isinstance(owner, PurePosixPath) and name in ("parent", "parents", "name", "stem", "suffix"):
            return tuple(owner.parents) if name == "parents" else getattr(owner, name)
        if isinstance(owner, Operation) and owner.op == "super":
            cls, instance = owner.operands
            found = self.inherited(cls.bases, name)
            return attribute if found is MISSING else self._bound(found, instance)
        if isinstance(owner, (*SCALARS, list, tuple)) and default is not MISSING and not hasattr(owner, name):
            return default
        return self.recalled(attribute, attribute)

    def _member(self, owner: Namespace | Class, name: str) -> Any:
        if name == "__dict__":
            return owner.attributes
        cls = owner if isinstance(owner, Class) else owner.cls
        if isinstance(owner, Namespace) and name in owner.attributes:
            return self.narrow(owner.attributes[name])
        if cls is not None and name in ("__class__", "__name__"):
            return cls if name == "__class__" else cls.node.name
        found = self.inherited((cls,), name)
        if found is not MISSING:
            return self._bound(found, owner)
        if SPREAD in owner.attributes:
            return Item(owner.attributes[SPREAD], name, self.here())
        if isinstance(owner, Namespace) and owner.open:
            if name in self.inputs.given:
                self.used.add(name)
                return literal(self.inputs.given[name])
            reason = f"the argument `{name}` is declared by a library and is not on the launch line"
            return self.stored.setdefault((owner, name), Unknown(reason, self.here(), (name,)))
        if isinstance(owner, Class) or owner.kind in ("file", "ArgumentParser"):
            return Attribute(owner, name, self.here())
        return MISSING

    def inherited(self, classes: Sequence[Any], name: str) -> Any:
        for cls in classes:
            self.spend()
            if isinstance(cls, Class):
                found = cls.attributes[name] if name in cls.attributes else self.inherited(cls.bases, name)
                if found is not MISSING:
                    return found
        return MISSING

    def _bound(self, member: Any, owner: Any) -> Any:
        if not isinstance(member, Function) or member.kind == "staticmethod":
            return member
        if member.kind == "classmethod":
            owner = owner.cls if isinstance(owner, Namespace) else owner
        elif isinstance(owner, Class):
            return member
        method = Function(member.node, member.position or self.here(), member.closure, member.defaults)
        method.owner, method.bound = member.owner, (owner,)
        return self.invoke(method, (), Table()) if member.kind == "property" else method

    def set_attribute(self, owner: Any, name: str, value: Any) -> None:
        if is_small_choice(owner):
            self.each(owner, lambda side: self.set_attribute(side, name, value))
        elif isinstance(owner, Namespace | Class):
            self.put(owner.attributes, name, value)
        elif isinstance(owner, Table):
            self.put(owner, name, value)
        elif isinstance(owner, Symbol) and (module := self.load(owner.name)) is not None:
            self.put(module.names, name, value)
        else:
            self.store(Attribute(owner, name, self.here()), value, remember=True)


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
