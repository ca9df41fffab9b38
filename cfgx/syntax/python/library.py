"""The builtins and the standard library's functions that only compute."""

from __future__ import annotations

import builtins
import math
import os
import posixpath
from abc import abstractmethod
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import Any

from cfgx.base.values import Table, Unknown
from cfgx.syntax.python.methods import NOT_HANDLED, Methods
from cfgx.syntax.python.objects import ENVIRON
from cfgx.syntax.python.operators import SCALARS, check_widths, is_small_choice, residue
from cfgx.syntax.python.state import PathEndedError, shallow_copy
from cfgx.syntax.python.values import (
    SPREAD,
    Call,
    Class,
    Comprehension,
    Function,
    Namespace,
    Operation,
    Symbol,
    Symbolic,
    alternatives,
)

_PURE: dict[str, Any] = {
    **{
        name: getattr(builtins, name)
        for name in ("abs", "bin", "chr", "divmod", "float", "hex", "int", "ord", "repr", "str", "slice")
    },
    **{
        f"math.{name}": function
        for name, function in vars(math).items()
        if callable(function) and name[0] != "_" and name not in ("factorial", "comb", "perm", "prod", "lcm")
    },
    **{
        f"os.path.{name}": getattr(posixpath, name)
        for name in ("basename", "dirname", "join", "normpath", "split", "splitext")
    },
    "os.path.abspath": posixpath.normpath,  # `__file__` is absolute, and other paths are searched for
    "os.path.realpath": posixpath.normpath,
    "os.fspath": os.fspath,
    "pathlib.Path": PurePosixPath,
    "round": lambda number, ndigits=None: round(number, ndigits and max(ndigits, -400)),
}
_OVER_ELEMENTS = ("list", "tuple", "set", "frozenset", "reversed", "sorted", "min", "max", "sum", "math.prod")
_PARSERS = (
    "json.load",
    "json.loads",
    "hjson.load",
    "hjson.loads",
    "yaml.load",
    "yaml.safe_load",
    "yaml.full_load",
)
_TYPES = {
    name: getattr(builtins, name) for name in ("bool", "dict", "float", "int", "list", "set", "str", "tuple")
}
_EXITS = ("exit", "quit", "sys.exit", "os._exit")


class Library(Methods):
    def library(self, name: str, args: Sequence[Any], kwargs: Table) -> Any:
        """The result of a function that is understood, else NOT_HANDLED."""
        first = args[0] if args else None
        if (name in _PURE or name in ("min", "max", "len", "range")) and any(map(is_small_choice, args)):
            return self.each_of(args, lambda picked: self.library(name, picked, kwargs))
        if name in _PURE:
            if name in ("int", "float", "str") and isinstance(first, Unknown):
                return first
            if any(isinstance(arg, range) for arg in args):
                return Operation(name, args, self.here())
            return self.natively(name, _PURE[name], args, kwargs)
        if name in _OVER_ELEMENTS:
            return self._over_elements(name, args, kwargs)
        if name in _PARSERS and args:
            return self.parsed(name, first)
        if name in _EXITS:
            if isinstance(first, int | str) and first:
                self.stop("SystemExit", f"{name}({first!r})")
                return None
            raise PathEndedError
        for group in (self._collections, self._reflection, self._system):
            result = group(name, args, kwargs)
            if result is not NOT_HANDLED:
                return result
        return NOT_HANDLED

    def _over_elements(self, name: str, args: Sequence[Any], kwargs: Table) -> Any:
        spread = name in ("min", "max") and len(args) > 1
        items = list(args) if spread else self.elements(args[0]) if args else []
        if items is None:
            if name in ("list", "tuple") and isinstance(args[0], Comprehension | list):
                return args[0] if isinstance(args[0], Comprehension) else self.new(list(args[0]))
            return residue(name, args, self.here())
        if name in ("list", "reversed", "tuple"):
            return tuple(items) if name == "tuple" else self.new(items[:: -1 if name == "reversed" else 1])
        if name in ("set", "frozenset"):
            return self.set_of(items)
        if name in ("sum", "math.prod"):
            total = args[1] if len(args) > 1 else kwargs.get("start", int(name != "sum"))
            for item in items:
                self.spend()
                total = self.arithmetic("+" if name == "sum" else "*", total, item)
            return total
        key = kwargs.get("key")
        keys = items if key is None else [self.invoke(key, [item], Table()) for item in items]
        if not items and "default" in kwargs:
            return kwargs["default"]
        reverse = self.truth(kwargs.get("reverse", False))
        if reverse is None or not self.is_plain(keys):
            return residue(name, args, self.here())

        def pick() -> Any:
            places = range(len(items))
            if name == "sorted":
                return [items[at] for at in sorted(places, key=keys.__getitem__, reverse=reverse)]
            return items[getattr(builtins, name)(places, key=keys.__getitem__)]

        return self.natively(name, pick, (), Table())

    def set_of(self, items: list[Any]) -> Any:
        return (
            self.new(set(items)) if all(map(self.is_key, items)) else Operation("set", (items,), self.here())
        )

    def _collections(self, name: str, args: Sequence[Any], kwargs: Table) -> Any:
        match name, args:
            case "dict" | "collections.OrderedDict", _:
                table = self.table()
                for other in (*args, kwargs):
                    self.update(table, other)
                return table
            case "range", _:
                whole = all(isinstance(arg, int) for arg in args)
                return (
                    self.natively(name, range, args, kwargs) if whole else Operation(name, args, self.here())
                )
            case "len", [value]:
                if isinstance(value, str | range) or (
                    isinstance(value, dict | list | tuple | set) and self.is_exact(value)
                ):
                    return self.natively(name, lambda: len(args[0]), (), Table())
                return residue(name, args, self.here())
            case "enumerate", [value, *_]:
                counted = Operation(name, (*args, *kwargs.values()), self.here())
                items = None if isinstance(value, range) else self.elements(counted)
                return counted if items is None else self.new(items)
            case "zip", _:
                columns = [column for arg in args if (column := self.elements(arg)) is not None]
                if len(columns) < len(args):
                    return Operation(name, args, self.here())
                return self.new(list(zip(*columns, strict=False)))
            case "any" | "all", [value]:
                return self._quantified(name, value)
            case "map" | "filter", [function, value]:
                return self.mapped(name, function, value)
            case "bool", [value]:
                decided = self.truth(value)
                return residue(name, args, self.here()) if decided is None else decided
            case "pow", [base, exponent]:
                return self.arithmetic("**", base, exponent)
            case "format", [_, str(specification)]:
                check_widths(specification)
                return self.natively(name, format, args, kwargs)
            case "copy.deepcopy", [value] if not isinstance(value, Symbolic) or isinstance(value, Namespace):
                return self.copied(value, {})
            case "copy.copy", [dict() | list() | set() as value]:
                return self.new(shallow_copy(value))
            case "copy.copy" | "dataclasses.replace", [Namespace() as value]:
                copy = Namespace(value.kind, self.here(), value.cls)
                copy.attributes, copy.open = self.new(shallow_copy(value.attributes)), value.open
                self.update(copy.attributes, kwargs)
                return copy
            case "types.SimpleNamespace" | "argparse.Namespace", []:
                namespace = Namespace(name.rpartition(".")[2], self.here())
                self.update(self.new(namespace.attributes), kwargs)
                return namespace
        return NOT_HANDLED

    @abstractmethod
    def mapped(self, name: str, function: Any, iterable: Any) -> Any:
        raise NotImplementedError

    def _quantified(self, name: str, value: Any) -> Any:
        items = self.elements(value)
        if items is None:
            return Operation(name, (value,), self.here())
        truths = [self.truth(item) for item in items]
        if (name == "any") in truths:
            return name == "any"
        undecided = [item for item, truth in zip(items, truths, strict=True) if truth is None]
        return Operation(name, (undecided,), self.here()) if undecided else name == "all"

    def _reflection(self, name: str, args: Sequence[Any], kwargs: Table) -> Any:
        match name, args:
            case "getattr", [owner, str(attribute), *default]:
                return self.get_attribute(owner, attribute, *default[:1])
            case "setattr", [owner, str(attribute), value]:
                self.set_attribute(owner, attribute, value)
                return None
            case "setattr", [Namespace() as owner, attribute, value]:
                self.set_item(owner.attributes, attribute, value)
                return None
            case "hasattr", [owner, str(attribute)]:
                absent = Symbol("<absent>")
                found = self.get_attribute(owner, attribute, absent)
                guessed = isinstance(owner, Symbolic | Unknown) and not isinstance(owner, Namespace)
                if guessed or (isinstance(found, Symbolic | Unknown) and self._may_be(found, absent, owner)):
                    return Operation(name, args, self.here())
                return found is not absent
            case "vars", [Namespace() as owner]:
                return owner.attributes
            case "dataclasses.asdict", [Namespace() as owner]:
                return self.copied(owner.attributes, {})
            case "isinstance", [value, kinds]:
                answers = [
                    self._is_instance(value, k) for k in (kinds if isinstance(kinds, tuple) else [kinds])
                ]
                return (
                    True
                    if True in answers
                    else Operation(name, args, self.here())
                    if None in answers
                    else False
                )
            case "type", [value]:
                if isinstance(value, Namespace) and value.cls is not None:
                    return value.cls
                kind = next((kind for kind, real in _TYPES.items() if isinstance(value, real)), None)
                return Operation(name, args, self.here()) if kind is None else Symbol(kind, self.here())
            case "callable", [Function() | Class()]:
                return True
            case "globals", []:
                return self.scope.module.names
            case "super", _ if self.scope.function is not None and self.scope.function.owner is not None:
                return Operation(
                    name, (self.scope.function.owner, next(iter(self.scope.names.values()), None))
                )
            case "typing.cast", [_, value]:
                return value
            case "getattr" | "hasattr" | "callable" | "id", _:
                return Operation(name, args, self.here())
        return NOT_HANDLED

    def _may_be(self, found: Any, absent: Symbol, owner: Any) -> bool:
        if found is absent:
            return False
        uncertain = isinstance(owner, Namespace) and (owner.open or SPREAD in owner.attributes)
        return any(leaf is absent for leaf in alternatives(found)) or (
            uncertain and all(found is not value for value in owner.attributes.values())
        )

    def _is_instance(self, value: Any, kind: Any) -> bool | None:
        builtin = _TYPES.get(kind.name) if isinstance(kind, Symbol) else None
        if isinstance(value, Call):
            return True if isinstance(kind, Symbol | Class) and value.callee == kind else None
        if isinstance(value, Namespace):
            pending = [value.cls]
            while pending:
                self.spend()
                cls = pending.pop()
                if cls is kind:
                    return True
                pending += cls.bases if isinstance(cls, Class) else ()
            return False if builtin or isinstance(kind, Class) else None
        if isinstance(value, (*SCALARS, dict, list, tuple, set)):
            if builtin:
                return isinstance(value, builtin)
            return False if value is None or isinstance(kind, Class) else None
        return None

    def _system(self, name: str, args: Sequence[Any], kwargs: Table) -> Any:
        match name, args:
            case "print" | "pprint.pprint" | "warnings.warn", _:
                return None
            case "os.getenv" | "os.environ.get" | "os.environ.setdefault", [str(variable), *default]:
                value = self.environment(variable, default[0] if default else kwargs.get("default"))
                if name.endswith("setdefault"):
                    self.set_item(ENVIRON, variable, value)
                return value
            case "argparse.ArgumentParser", _:
                return self.new_parser(kwargs)
            case "open" | "io.open" | "codecs.open", [path, *mode]:
                return self.open(path, mode[0] if mode else kwargs.get("mode", "r"))
            case "sys.path.append" | "sys.path.insert", [*_, str(folder)] if len(self.folders) < 20:
                self.add_folder(folder if os.path.isabs(folder) else os.path.join(self.folders[0], folder))
                return None
            case "os.path.exists" | "os.path.isfile", [str() | PurePosixPath() as path]:
                # A file that is absent here may well exist where the job runs.
                found = "\0" not in str(path) and self.files.is_file(self.as_given(str(path)))
                return found or Operation(name, args, self.here())
        return NOT_HANDLED
