"""Names, constants and annotations of a source tree, resolved without running it.

Old releases do not import on today's torch, so their history has to be read this way.
"""

from __future__ import annotations

import ast
import operator
import warnings
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import Any, NamedTuple

from scripts.schema_extraction.trees import Tree

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Pow: operator.pow,
    ast.LShift: operator.lshift,
    ast.USub: operator.neg,
}
_CONVERSIONS: dict[str, Callable[..., Any]] = {
    "int": int,
    "pp_int": lambda number, text="": int(number),
    "float": float,
    "list": list,
    "tuple": list,
    "dict": dict,
    "set": sorted,
    "frozenset": sorted,
    "sorted": sorted,
    "range": lambda *bounds: list(range(*bounds)),
}
_TYPES = {
    "bool": "bool",
    "int": "int",
    "float": "float",
    "str": "str",
    "path": "str",
    "list": "list",
    "tuple": "list",
    "set": "list",
    "sequence": "list",
    "iterable": "list",
    "dict": "dict",
    "mapping": "dict",
    "callable": "callable",
}


class Symbolic(str):
    """The source text of an expression that is no constant."""


class Definition(NamedTuple):
    """A class, a function, or the value assigned to a name."""

    module: str
    node: ast.AST


class Module(NamedTuple):
    body: list[ast.stmt]
    names: dict[str, ast.AST]
    imports: dict[str, tuple[ast.ImportFrom, str]]
    stars: list[ast.ImportFrom]


@cache
def _parse(text: str) -> Module:
    with warnings.catch_warnings(action="ignore"):
        module = Module(ast.parse(text).body, {}, {}, [])

    def index(body: list[Any], top: bool) -> None:
        for node in body:
            if isinstance(node, ast.ImportFrom):
                for alias in node.names:
                    if alias.name == "*":
                        module.stars.append(node)
                    else:
                        module.imports.setdefault(alias.asname or alias.name, (node, alias.name))
            elif isinstance(node, ast.ClassDef | ast.FunctionDef):
                if top:
                    module.names[node.name] = node
                index(node.body, top=False)
            elif isinstance(node, ast.Assign | ast.AnnAssign):
                if top:
                    module.names.update(assignments([node]))
            else:
                index([*getattr(node, "body", ()), *getattr(node, "orelse", ())], top)

    index(module.body, top=True)
    return module


def assignments(body: list[Any]) -> dict[str, ast.expr]:
    return {
        target.id: node.value
        for node in body
        if isinstance(node, ast.Assign | ast.AnnAssign) and node.value
        for target in (node.targets if isinstance(node, ast.Assign) else [node.target])
        if isinstance(target, ast.Name)
    }


def last_name(node: ast.AST) -> str:
    """`c` of `a.b.c`."""
    return node.attr if isinstance(node, ast.Attribute) else node.id if isinstance(node, ast.Name) else ""


def keywords(call: ast.Call) -> dict[str, ast.expr]:
    return {keyword.arg: keyword.value for keyword in call.keywords if keyword.arg}


def type_of(value: object) -> str:
    return _TYPES.get(type(value).__name__, "any")


class Program:
    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self._modules: dict[str, Module | None] = {}
        self._packages: set[str] = set()
        self._found: dict[tuple[str, str], Definition | None] = {}

    def module(self, name: str) -> Module | None:
        if name not in self._modules:
            path = name.replace(".", "/")
            if (text := self.tree.read(f"{path}/__init__.py")) is not None:
                self._packages.add(name)
            else:
                text = self.tree.read(f"{path}.py")
            try:
                self._modules[name] = None if text is None else _parse(text)
            except SyntaxError:
                self._modules[name] = None
        return self._modules[name]

    def find(self, module: str, name: str) -> Definition | None:
        """What `name` means in `module`, through any chain of imports."""
        if (module, name) not in self._found:
            self._found[module, name] = None  # imports can be circular
            self._found[module, name] = self._search(module, name)
        return self._found[module, name]

    def _search(self, module: str, name: str) -> Definition | None:
        if (parsed := self.module(module)) is None:
            return None
        if name in parsed.names:
            node = parsed.names[name]
            return (isinstance(node, ast.Name) and self.find(module, node.id)) or Definition(module, node)
        sources = (
            [parsed.imports[name]] if name in parsed.imports else [(s, name) for s in parsed.stars[::-1]]
        )
        for statement, original in sources:
            source = self._absolute(module, statement)
            # Another package is not at hand in an old release, so it is not consulted for the installed one.
            if source.split(".")[0] == module.split(".")[0] and (found := self.find(source, original)):
                return found
        return None

    def _absolute(self, module: str, statement: ast.ImportFrom) -> str:
        parts = module.split(".") + ["__init__"] * (module in self._packages)
        return ".".join(
            filter(None, [*(parts[: -statement.level] if statement.level else ()), statement.module])
        )

    def resolve(self, module: str, node: ast.AST) -> Definition | None:
        return self.find(module, node.id) if isinstance(node, ast.Name) else None

    def exports(self, module: str) -> dict[str, Definition]:
        """The public classes and functions that `module` defines or imports by name."""
        parsed = self.module(module)
        found = {
            name: self.find(module, name) for name in ([*parsed.names, *parsed.imports] if parsed else ())
        }
        return {
            name: definition
            for name, definition in found.items()
            if name[0] != "_" and definition and isinstance(definition.node, ast.ClassDef | ast.FunctionDef)
        }

    def lineage(self, definition: Definition | None) -> Iterator[tuple[str, ast.ClassDef]]:
        """A class, then its bases."""
        if definition and isinstance(definition.node, ast.ClassDef):
            yield definition.module, definition.node
            for base in definition.node.bases:
                if (parent := self.resolve(definition.module, base)) != definition:
                    yield from self.lineage(parent)

    def inherits(self, definition: Definition | None, *names: str) -> bool:
        return any(last_name(base) in names for _, node in self.lineage(definition) for base in node.bases)

    def method(self, definition: Definition | None, name: str) -> Definition | None:
        for module, node in self.lineage(definition):
            guarded = [inner for outer in node.body if isinstance(outer, ast.If) for inner in outer.body]
            for member in [*node.body[::-1], *guarded]:
                if isinstance(member, ast.FunctionDef) and member.name == name:
                    return Definition(module, member)
        return None

    def fields(self, definition: Definition | None) -> dict[str, tuple[str, ast.AnnAssign]]:
        """The annotated attributes of a dataclass or a pydantic model."""
        return {
            member.target.id: (module, member)
            for module, node in list(self.lineage(definition))[::-1]
            for member in node.body
            if isinstance(member, ast.AnnAssign) and isinstance(member.target, ast.Name)
            if "ClassVar" not in ast.unparse(member.annotation)
        }

    def members(self, definition: Definition | None) -> dict[str, Any] | None:
        """An enumeration's members as users write them: by value if that is a plain one, else by name."""
        if not self.inherits(definition, "Enum", "IntEnum", "StrEnum"):
            return None
        module, node = next(self.lineage(definition))
        by_value = self.inherits(definition, "str", "int", "IntEnum", "StrEnum")
        return {
            name: self.value(module, v) if by_value else name for name, v in assignments(node.body).items()
        }

    def value(self, module: str, node: ast.AST, scope: Mapping[str, Any] | None = None) -> Any:
        """The constant that `node` comes to, else its text as a `Symbolic`."""
        try:
            return self._constant(module, node, scope or {})
        except (LookupError, TypeError, ValueError):
            return Symbolic(ast.unparse(node))

    def _constant(self, module: str, node: ast.AST, scope: Mapping[str, Any]) -> Any:
        def of(child: ast.AST) -> Any:
            return self._constant(module, child, scope)

        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name) if name in scope:
                if not isinstance(scope[name], Symbolic):
                    return scope[name]
            case ast.Name(name) if found := self.find(module, name):
                members = self.members(found)
                return list(members.values()) if members else self._constant(found.module, found.node, {})
            case ast.List(items) | ast.Tuple(items) | ast.Set(items):
                return [self.value(module, item, scope) for item in items]
            case ast.Dict(keys, values):
                return {of(k): self.value(module, v, scope) for k, v in zip(keys, values, strict=True) if k}
            case ast.BinOp(left, sign, right):
                return _OPERATORS[type(sign)](of(left), of(right))
            case ast.UnaryOp(sign, operand):
                return _OPERATORS[type(sign)](of(operand))
            case ast.JoinedStr(parts):
                return "".join(str(of(p.value if isinstance(p, ast.FormattedValue) else p)) for p in parts)
            case ast.Attribute(ast.Name("sys"), "maxsize"):
                return 2**63 - 1
            case ast.Attribute(owner, name):
                found = self.resolve(module, owner)
                if members := self.members(found):
                    return members[name]
                for home, class_node in self.lineage(found):
                    return self._constant(home, assignments(class_node.body)[name], {})
            case ast.Call(ast.Name(name), arguments):
                return _CONVERSIONS[name](*map(of, arguments))
            case ast.Call(ast.Attribute(owner, "items")) if isinstance(mapping := of(owner), dict):
                return [list(pair) for pair in mapping.items()]
            case ast.Call(ast.Attribute(ast.Name("os"), "getenv"), [_, fallback]):
                return of(fallback)
            case ast.Lambda(_, body):
                return of(body)
        raise LookupError(node)

    def alternatives(self, module: str, annotation: ast.AST) -> list[tuple[str, ast.AST]]:
        """The members of a union, without None and with aliases followed."""
        match annotation:
            case ast.Constant(None):
                return []
            case ast.Constant(str(text)):
                parts: list[ast.expr] = [ast.parse(text, mode="eval").body]
            case ast.BinOp(left, ast.BitOr(), right):
                parts = [left, right]
            case ast.Subscript(base, inner) if last_name(base) in ("Optional", "Union", "Annotated"):
                parts = inner.elts if isinstance(inner, ast.Tuple) else [inner]
                parts = parts[:1] if last_name(base) == "Annotated" else parts
            case ast.Name(name) if name.lower() not in _TYPES:
                found = self.find(module, name)
                if found and isinstance(found.node, ast.Subscript | ast.BinOp):
                    return self.alternatives(*found)
                return [(module, annotation)]
            case _:
                return [(module, annotation)]
        return [alternative for part in parts for alternative in self.alternatives(module, part)]

    def kind(self, module: str, annotation: ast.AST) -> tuple[str, list[Any]]:
        """An annotation as a table's type, and the choices that it allows."""
        kinds: list[str] = []
        choices: list[Any] = []
        for home, node in self.alternatives(module, annotation):
            name = last_name(node.value if isinstance(node, ast.Subscript) else node)
            allowed = None
            if isinstance(node, ast.Subscript) and name == "Literal":
                allowed = self.value(home, node.slice)
                allowed = allowed if isinstance(allowed, list) else [allowed]
            elif members := self.members(self.resolve(home, node)):
                allowed = list(dict.fromkeys(members.values()))
            kinds.append(type_of(allowed[0]) if allowed else _TYPES.get(name.lower(), "any"))
            choices += allowed or []
        return "|".join(dict.fromkeys(kinds)) or "any", choices
