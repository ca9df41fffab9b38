"""Follows the user's dict through DeepSpeed's config code, on every branch, and notes each key looked up."""

from __future__ import annotations

import ast
from typing import Any, NamedTuple

from scripts.schema_extraction.program import Definition, Program, Symbolic, keywords, last_name, type_of
from scripts.schema_extraction.tables import Entry

Scope = dict[str, Any]
_MODEL_BASES = ("BaseModel",)
_COPIES = ("copy", "deepcopy", "dict", "keys")
_MAX_DEPTH = 12


class Part(NamedTuple):
    """The piece of the user's config at a dotted path; the whole config has the empty one."""

    path: str

    def child(self, key: str) -> Part:
        return Part(f"{self.path}.{key}".lstrip("."))


def _bound(target: ast.expr, item: Any) -> Scope:
    if isinstance(target, ast.Tuple):
        items = item if isinstance(item, list) else [item] * len(target.elts)
        return dict(zip(map(last_name, target.elts), items, strict=False))
    return {last_name(target): item}


class Tracer:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.entries: dict[str, Entry] = {}
        self._depth = 0

    def note(self, owner: Part, key: Any, default: Any = None) -> Part | None:
        if not isinstance(key, str) or isinstance(key, Symbolic):
            return None
        if owner.path and self.entries[owner.path].type != "section":
            self.entries[owner.path] = Entry((owner.path,), "section")
        part = owner.child(key)
        default = None if isinstance(default, Part | Symbolic) or default == {} else default
        if part.path not in self.entries or (self.entries[part.path].type == "any" and default is not None):
            self.entries[part.path] = Entry((part.path,), type_of(default), default)
        return part

    def call(self, function: Definition, arguments: list[Any], named: Scope) -> Any:
        """Walk a function; the result is the first piece of the config that it may return."""
        if not isinstance(function.node, ast.FunctionDef) or self._depth > _MAX_DEPTH:
            return None
        names = [argument.arg for argument in function.node.args.args]
        defaults = zip(names[::-1], function.node.args.defaults[::-1], strict=False)
        scope = {name: self.program.value(function.module, default) for name, default in defaults}
        scope |= dict(zip(names, arguments, strict=False)) | named
        self._depth += 1
        self._run(function.module, function.node.body, scope)
        self._depth -= 1
        return scope.get("return")

    def _run(self, module: str, body: list[Any], scope: Scope) -> None:
        for node in body:
            if isinstance(node, ast.Assign | ast.Return) and node.value:
                value = self._evaluate(module, node.value, scope)
                name = ast.unparse(node.targets[0]) if isinstance(node, ast.Assign) else "return"
                # `section = {}` on the other branch must not hide the user's section.
                if not isinstance(scope.get(name), Part) or (isinstance(value, Part) and name != "return"):
                    scope[name] = value
            elif isinstance(node, ast.For):
                items = self._evaluate(module, node.iter, scope)
                for item in items if isinstance(items, list) else [Symbolic()]:
                    scope.update(_bound(node.target, item))
                    self._run(module, node.body, scope)
            elif isinstance(node, ast.expr):
                self._evaluate(module, node, scope)
            elif not isinstance(node, ast.Raise | ast.FunctionDef):
                self._run(module, list(ast.iter_child_nodes(node)), scope)

    def _evaluate(self, module: str, node: ast.AST, scope: Scope) -> Any:
        def of(child: ast.AST) -> Any:
            return self._evaluate(module, child, scope)

        match node:
            case ast.Name() | ast.Attribute() if ast.unparse(node) in scope:
                return scope[ast.unparse(node)]
            case ast.Call():
                return self._invoke(module, node, scope)
            case ast.Subscript(owner, key):
                return self.note(part, of(key)) if isinstance(part := of(owner), Part) else Symbolic()
            case ast.Compare(key, [ast.In() | ast.NotIn()], [owner]):
                if isinstance(part := of(owner), Part):
                    self.note(part, of(key))
                return Symbolic()
            case ast.DictComp(_, value, [loop]) if isinstance(items := of(loop.iter), list):
                parts = [self._evaluate(module, value, scope | _bound(loop.target, item)) for item in items]
                # Keys that are regrouped under their own names still stand for the section that held them.
                found = [Part(part.path.rpartition(".")[0]) for part in parts if isinstance(part, Part)]
                return found[0] if found else Symbolic()
        children = [of(child) for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr)]
        if isinstance(node, ast.IfExp | ast.BoolOp):
            return next((child for child in children if isinstance(child, Part)), Symbolic())
        return self.program.value(module, node, {k: v for k, v in scope.items() if not isinstance(v, Part)})

    def _invoke(self, module: str, node: ast.Call, scope: Scope) -> Any:
        name = last_name(node.func)
        owner = (
            self._evaluate(module, node.func.value, scope) if isinstance(node.func, ast.Attribute) else None
        )
        arguments = [self._evaluate(module, argument, scope) for argument in node.args]
        named = {
            keyword.arg or "**": self._evaluate(module, keyword.value, scope) for keyword in node.keywords
        }
        if isinstance(owner, Part) and name in ("get", "pop"):
            return self.note(owner, *arguments[:2])
        part = next(
            (value for value in [owner, *arguments, *named.values()] if isinstance(value, Part)), None
        )
        if part is None or name in _COPIES:
            return part or self.program.value(module, node, scope)
        if isinstance(owner, Definition):  # a method of `self`
            method = self.program.method(owner, name)
            return method and self.call(method, [owner, *arguments], named)
        callee = self.program.resolve(module, node.func)
        if callee and self.program.inherits(callee, *_MODEL_BASES):
            if isinstance(named.get("**"), Part):
                self.model(named["**"], callee)
            return None
        if constructor := self.program.method(callee, "__init__"):
            return self.call(constructor, [callee, *arguments], named)
        return callee and self.call(callee, arguments, named)

    def model(self, owner: Part, model: Definition) -> None:
        """Note a pydantic model's fields as the keys of a section."""
        if owner.path:
            spellings = self.entries[owner.path].spellings
            self.entries[owner.path] = Entry(
                spellings, "section", marks=("strict",) * self._forbids_extras(model)
            )
        for name, (module, field) in self.program.fields(model).items():
            declared = {"default": field.value} if field.value else {}
            if isinstance(field.value, ast.Call) and last_name(field.value.func) == "Field":
                declared = dict(zip(["default"], field.value.args, strict=False)) | keywords(field.value)
            settings = {setting: self.program.value(module, value) for setting, value in declared.items()}
            settings |= settings.get("json_schema_extra", {})
            default = settings.get("default", settings.get("default_factory"))
            if "default_factory" in settings and isinstance(default, Symbolic):
                default = None
            names = dict.fromkeys(filter(None, [settings.get("alias"), name]))
            part = owner.child(name)
            kind, choices = self.program.kind(module, field.annotation)
            marks = ("deprecated",) * bool(settings.get("deprecated"))
            spellings = tuple(owner.child(spelling).path for spelling in names)
            self.entries[part.path] = Entry(spellings, kind, default, choices, marks)
            for alternative in self.program.alternatives(module, field.annotation):
                nested = self.program.resolve(*alternative)
                if nested and self.program.inherits(nested, *_MODEL_BASES):
                    self.entries[part.path] = Entry(spellings[::-1], "section")
                    self.model(part, nested)

    def _forbids_extras(self, model: Definition) -> bool:
        for _, class_node in self.program.lineage(model):
            for node in ast.walk(class_node):
                match node:
                    case ast.keyword("extra", ast.Constant(policy)) | ast.Assign(
                        [ast.Name("extra")], ast.Constant(policy)
                    ):
                        return policy == "forbid"
        return False
