"""Follows values through names, attributes, tuples, calls and files, on every branch at once."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from cfgx.codemods.engine.module import bound_name
from cfgx.codemods.engine.nodes import (
    NOT_CONSTANT,
    Function,
    arguments,
    call_of,
    constant,
    dotted,
    has_spread,
    last_name,
    module_of,
    parent,
    scope_of,
)
from cfgx.codemods.engine.resolving import Resolver
from cfgx.codemods.engine.scopes import name_bindings

if TYPE_CHECKING:
    from cfgx.codemods.engine.project import Project

Keys = tuple[Any, ...]
MAX_NESTING = 3


class FlowEnd(NamedTuple):
    """Where following a value ends: a library's call or name, a literal, a def, a parameter with no caller.

    `keys` pick a part of it: the engine of `engine, *_ = initialize()` is that call with keys `(0,)`.
    """

    node: ast.AST
    keys: Keys = ()


class Flow(Resolver):
    """Follows a value across the project's files: back to where it is made, and on to its uses."""

    def __init__(self, project: Project) -> None:
        super().__init__(project)
        self._callers: dict[ast.AST, list[ast.Call]] = {}
        self._owners: dict[ast.AST, set[ast.AST]] = {}
        self._nearby: dict[str, list[str]] = {}

    def names(self, node: ast.expr) -> list[str]:
        """Every imported thing that it may be, also through `cls = A if x else B`; "" for anything else."""
        return list(dict.fromkeys("" if keys else self.name(each) for each, keys in self.origins(node)))

    def _fields(self, load: ast.Attribute) -> Iterator[ast.AST]:
        """Methods, and assignments to the same attribute of what may be the same object."""
        owners = self.owners(load.value)
        homes = [module_of(load).path, *(module_of(owner).path for owner in owners)]
        for owner in owners:
            if isinstance(owner, ast.ClassDef):
                yield from module_of(owner).bindings.get((owner, load.attr), ())
            elif isinstance(owner, ast.Call) and last_name(owner.func) in ("SimpleNamespace", "Namespace"):
                yield from (keyword for keyword in owner.keywords if keyword.arg == load.attr)
        paths = dict.fromkeys((*homes, *self.project.imports(homes[0])))
        stored = (f".{load.attr}{tail}" for tail in (" =", "=", ",", ":", ")"))
        for module in self.project.mentioning(list(stored), among=paths):
            for store in module.stores.get(load.attr, ()):
                if not owners.isdisjoint(self.owners(store.value)):
                    yield store

    def owners(self, node: ast.expr) -> set[ast.AST]:
        """What identifies an object: its class with the project's bases, else where it was made."""
        if node not in self._owners:
            self._owners[node] = set()
            found: list[ast.AST] = []
            for each, _ in self.origins(node):
                if isinstance(each, ast.arg) and (cls := _class_of_self(each)):
                    found.append(cls)
                elif isinstance(each, ast.Call) and dotted(each.func) == "super":
                    bases = getattr(scope_of(scope_of(each)), "bases", ())
                    found += [cls for base in bases for cls in self._classes(base)]
                elif not isinstance(each, ast.Constant):
                    found += (isinstance(each, ast.Call) and self._classes(each.func)) or [each]
            for each in found:
                for base in each.bases if isinstance(each, ast.ClassDef) else ():
                    found += [cls for cls in self._classes(base) if cls not in found]
            self._owners[node] = set(found)
        return self._owners[node]

    def _classes(self, node: ast.expr) -> list[ast.AST]:
        return [each for each in self._definitions(node) if isinstance(each, ast.ClassDef)]

    def _definitions(self, node: ast.expr) -> list[ast.AST]:
        """`bindings`, also through `trainer = A if x else B`."""
        found = list(self.bindings(node))
        for each in found:
            if isinstance(each, ast.Name) and isinstance(assigned := parent(each), ast.Assign):
                value = assigned.value
                for choice in (value.body, value.orelse) if isinstance(value, ast.IfExp) else (value,):
                    found += [other for other in self.bindings(choice) if other not in found]
        return found

    def callees(self, call: ast.Call) -> list[Function | ast.Lambda]:
        """The project's functions that the call may run; for a class, its `__init__`."""
        found: list[ast.AST] = []
        for each in self._definitions(call.func):
            if isinstance(each, ast.ClassDef):
                family = [each, *(cls for base in each.bases for cls in self._classes(base))]
                constructors = (module_of(cls).bindings.get((cls, "__init__")) for cls in family)
                found += next(filter(None, constructors), [])
            elif isinstance(assigned := parent(each), ast.Assign) and isinstance(assigned.value, ast.Lambda):
                found.append(assigned.value)
            else:
                found.append(each)
        return [each for each in found if isinstance(each, Function | ast.Lambda)]

    def callers(self, function: ast.AST) -> list[ast.Call]:
        if function not in self._callers:
            self._callers[function] = []
            named = scope_of(function) if getattr(function, "name", "") == "__init__" else function
            mentions = list(self._mentions(named)) if bound_name(named) else []
            for each in [each for each in mentions if isinstance(parent(each), ast.Assign | ast.IfExp)]:
                mentions += self.uses(each)
            calls = [*filter(None, map(call_of, dict.fromkeys(mentions)))]
            if isinstance(named, ast.ClassDef):
                heirs = self.project.mentioning(
                    "super(", named.name, among=self.project.above(module_of(named).path)
                )
                calls = [*calls, *(call for module in heirs for call in module.calls.get("__init__", ()))]
            self._callers[function] = [call for call in calls if function in self.callees(call)]
        return self._callers[function]

    def _mentions(self, binding: ast.AST) -> Iterator[ast.expr]:
        """The loads that are spelt like `binding`, in the files that can see it."""
        name, home = bound_name(binding), module_of(binding)
        is_member = isinstance(binding, ast.Attribute | ast.keyword) or isinstance(
            scope_of(binding), ast.ClassDef
        )
        if (
            not is_member
            and scope_of(binding) is not home.tree
            and (scope_of(binding), name) not in home.declared
        ):
            yield from home.loads.get(name, ())
            return
        paths = self._near(home.path) if is_member else self.project.above(home.path)
        seeing = (path for path in paths if path == home.path or self._may_see(path, name, is_member))
        for module in self.project.mentioning(name, among=seeing):
            renamed = (alias.asname for alias in module.aliases if alias.name == name and alias.asname)
            for spelling in dict.fromkeys((name, *renamed)):
                yield from module.loads.get(spelling, ())

    def _may_see(self, path: str, name: str, is_member: bool) -> bool:
        """From its bytes: whether the file has `.name`, or imports the name."""
        data = self.project.data(path)
        if name.encode() not in data:
            return False
        if re.search(rb"\.\s*%s\b" % re.escape(name.encode()), data):
            return True
        return not is_member and any(
            name in taken or "*" in taken for taken in self.project.imports(path).values()
        )

    def _near(self, path: str) -> list[str]:
        """The files that an object made in `path` is likely to be handed to."""
        if path not in self._nearby:
            above = self.project.above(path)
            handed = (other for each in above for other in self.project.imports(each))
            self._nearby[path] = list(dict.fromkeys((*above, *handed)))
        return self._nearby[path]

    def loads(self, binding: ast.AST) -> list[ast.expr]:
        """The names and attributes that may read what `binding` bound."""
        return [load for load in self._mentions(binding) if binding in self.bindings(load)]

    def passed(self, call: ast.Call, function: Function | ast.Lambda) -> dict[str, ast.expr]:
        """The call's arguments under the names of the function's parameters."""
        names = [each.arg for each in (*function.args.posonlyargs, *function.args.args)]
        bound = bool(names) and _class_of_self([*function.args.posonlyargs, *function.args.args][0])
        return arguments(call, names[1:] if bound else names)

    def origins(self, node: ast.AST, keys: Keys = ()) -> list[FlowEnd]:
        """Everything that the expression may evaluate to."""
        pending, ends = [FlowEnd(node, keys)], []
        seen = set(pending)
        for current in pending:
            earlier = self._step_back(*current) if len(current.keys) <= MAX_NESTING else None
            if earlier is None or (isinstance(current.node, ast.arg) and current in earlier):
                ends.append(current)
            fresh = [each for each in earlier or () if each not in seen]
            seen.update(fresh)
            pending += fresh
        return ends

    def _step_back(self, node: ast.AST, keys: Keys) -> list[FlowEnd] | None:
        if isinstance(getattr(node, "ctx", None), ast.Store):
            return _assigned(node, keys)
        match node:
            case ast.Name() | ast.Attribute():
                found = self.bindings(node)
                if found and not any(isinstance(each, ast.alias) for each in found):
                    return [FlowEnd(each, keys) for each in found]
            case ast.arg():
                return self._supplied(node, keys)
            case ast.IfExp():
                return [FlowEnd(node.body, keys), FlowEnd(node.orelse, keys)]
            case ast.BoolOp():
                return [FlowEnd(value, keys) for value in node.values]
            case ast.NamedExpr() | ast.keyword():
                return [FlowEnd(node.value, keys)]
            case ast.Subscript() if isinstance(key := constant(node.slice), int | str):
                return [FlowEnd(node.value, (key, *keys))]
            case ast.Tuple() | ast.List() | ast.Dict() if keys:
                return [FlowEnd(part, keys[1:]) for key, part in parts(node) if key == keys[0]] or None
            case ast.Call() if handed := self._handed_back(node):
                return [FlowEnd(handed, keys)]
            case ast.Call():
                functions = [each for each in self.callees(node) if getattr(each, "name", "") != "__init__"]
                return [
                    FlowEnd(value, keys) for f in functions for value in module_of(f).returns.get(f, ())
                ] or None
        return None

    def _handed_back(self, call: ast.Call) -> ast.expr | None:
        """The argument that `model = convert(model)` returns. Following it alone keeps callers apart."""
        functions = self.callees(call)
        returned = module_of(functions[0]).returns.get(functions[0], ()) if len(functions) == 1 else ()
        sources = {
            each
            for value in returned
            for each in (name_bindings(value) if isinstance(value, ast.Name) else [value])
        }
        if len(sources) != 1 or not isinstance(parameter := sources.pop(), ast.arg):
            return None
        return (
            self.passed(call, functions[0]).get(parameter.arg)
            if scope_of(parameter) is functions[0]
            else None
        )

    def _supplied(self, parameter: ast.arg, keys: Keys) -> list[FlowEnd] | None:
        function = scope_of(parameter)
        if _class_of_self(parameter) or not isinstance(function, Function):
            return None
        spec = function.args
        defaults = dict(zip(reversed([*spec.posonlyargs, *spec.args]), reversed(spec.defaults), strict=False))
        default = defaults.get(parameter) or dict(zip(spec.kwonlyargs, spec.kw_defaults, strict=True)).get(
            parameter
        )
        found = []
        for call in self.callers(function):
            value = self.passed(call, function).get(parameter.arg, None if has_spread(call) else default)
            found.append(FlowEnd(value or parameter, keys))
        return found or None

    def value(self, node: ast.expr) -> Any:
        """The one literal that the expression always is, else NOT_CONSTANT."""
        origins = self.origins(node)
        return constant(origins[0].node) if len(origins) == 1 and not origins[0].keys else NOT_CONSTANT

    def uses(self, node: ast.expr, keys: Keys = ()) -> list[ast.expr]:
        """Every expression that may evaluate to the value of `node`, or to its part `keys`."""
        pending = [FlowEnd(node, keys)]
        seen = set(pending)
        for current in pending:
            fresh = [
                each for each in self._step_on(*current) if each not in seen and len(each.keys) <= MAX_NESTING
            ]
            seen.update(fresh)
            pending += dict.fromkeys(fresh)
        return [each for each, inner in pending if not inner and isinstance(each, ast.expr)]

    def _step_on(self, node: ast.AST, keys: Keys) -> Iterator[FlowEnd]:
        above = parent(node)
        match above:
            case ast.Assign() if node is above.value:
                for target in above.targets:
                    yield from self._bound(target, keys)
            case ast.AnnAssign() | ast.NamedExpr() if node is above.value:
                yield from self._bound(above.target, keys)
                if isinstance(above, ast.NamedExpr):
                    yield FlowEnd(above, keys)
            case ast.For() | ast.comprehension() if node is above.iter and keys:
                yield from self._bound(above.target, keys[1:])
            case ast.Return():
                callers = self.callers(scope_of(above))
                yield from (FlowEnd(call, keys) for call in callers if not self._handed_back(call))
            case ast.BoolOp() | ast.IfExp() if node is not getattr(above, "test", None):
                yield FlowEnd(above, keys)
            case ast.Tuple() | ast.List() | ast.Dict():
                yield from (FlowEnd(above, (key, *keys)) for key, part in parts(above) if part is node)
            case ast.Subscript() if node is above.value and keys and isinstance(above.ctx, ast.Load):
                if constant(above.slice) in (keys[0], -1, NOT_CONSTANT):
                    yield FlowEnd(above, keys[1:])
            case ast.Call() | ast.keyword() if node is not getattr(above, "func", None):
                call = parent(above) if isinstance(above, ast.keyword) else above
                if isinstance(call, ast.Call) and self._handed_back(call) is node:
                    yield FlowEnd(call, keys)
                for binding in self._receivers(call, node) if isinstance(call, ast.Call) else ():
                    yield from (FlowEnd(load, keys) for load in self.loads(binding))

    def _receivers(self, call: ast.Call, argument: ast.AST) -> Iterator[ast.AST]:
        if last_name(call.func) in ("SimpleNamespace", "Namespace"):
            yield from (keyword for keyword in call.keywords if keyword.value is argument and keyword.arg)
        for function in self.callees(call):
            for name, value in self.passed(call, function).items():
                bound = module_of(function).bindings.get((function, name), ()) if value is argument else ()
                yield from (binding for binding in bound if isinstance(binding, ast.arg))

    def _bound(self, target: ast.expr, keys: Keys) -> Iterator[FlowEnd]:
        if isinstance(target, ast.Name | ast.Attribute):
            yield from (FlowEnd(load, keys) for load in self.loads(target))
        elif isinstance(target, ast.Tuple | ast.List) and keys:
            for key, part in parts(target):
                if key == keys[0]:
                    yield from self._bound(part, keys[1:])
        elif isinstance(target, ast.Subscript) and isinstance(key := constant(target.slice), int | str):
            for binding in self.bindings(target.value):
                yield from (FlowEnd(load, (key, *keys)) for load in self.loads(binding))


def parts(node: ast.Tuple | ast.List | ast.Dict) -> list[tuple[Any, ast.expr]]:
    """The elements with their index or literal key. Those from a `*x` on are left out."""
    if isinstance(node, ast.Dict):
        keyed = zip(map(constant, node.keys), node.values, strict=True)
        return [(key, value) for key, value in keyed if isinstance(key, int | str)]
    stars = [index for index, each in enumerate(node.elts) if isinstance(each, ast.Starred)]
    return list(enumerate(node.elts[: min(stars, default=None)]))


def _assigned(target: ast.AST, keys: Keys) -> list[FlowEnd] | None:
    above = parent(target)
    if isinstance(above, ast.Tuple | ast.List):
        return [FlowEnd(above, (key, *keys)) for key, part in parts(above) if part is target] or None
    if isinstance(above, ast.Assign | ast.AnnAssign | ast.NamedExpr) and above.value:
        return [FlowEnd(above.value, keys)]
    return None


def _class_of_self(parameter: ast.arg) -> ast.ClassDef | None:
    function = scope_of(parameter)
    if not isinstance(function, Function) or not isinstance(cls := scope_of(function), ast.ClassDef):
        return None
    first = [*function.args.posonlyargs, *function.args.args][:1]
    is_static = "staticmethod" in map(dotted, function.decorator_list)
    return cls if first == [parameter] and not is_static else None
