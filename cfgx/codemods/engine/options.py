"""What a test in a job's code comes to, under the options' defaults or under one launch line."""

from __future__ import annotations

import ast
import contextlib
import operator
from collections.abc import Callable, Collection
from functools import cached_property
from typing import TYPE_CHECKING, Any

from cfgx.codemods.engine.nodes import NOT_CONSTANT, arguments, attribute_of, constant, dotted, last_name
from cfgx.codemods.engine.project import Project

if TYPE_CHECKING:
    from cfgx.job.launch import Launch

_COMPARISONS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: lambda item, items: item in items,
    ast.NotIn: lambda item, items: item not in items,
}
_CASTS: dict[str, Callable[[Any], Any]] = {"int": int, "float": float, "str": str, "bool": bool}
_ENVIRONMENT = ("os.environ.get", "os.getenv")
_READERS = (*_CASTS, *_ENVIRONMENT, "getattr")
_SWITCHES = {"store_true": True, "store_false": False}
_MAX_DEPTH = 6


class Options:
    """The argparse options, environment variables and capitalised constants of the files in `paths`."""

    def __init__(self, project: Project, paths: list[str]) -> None:
        self._project, self._paths = project, paths
        self._read: dict[ast.expr, list[str]] = {}
        self._usual: dict[ast.expr, bool | None] = {}

    def truth(self, test: ast.expr, launch: Launch | None, unknown: Collection[str] = ()) -> bool | None:
        """None where it may go either way. The options in `unknown` may have any value."""
        if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
            inner = self.truth(test.operand, launch, unknown)
            return None if inner is None else not inner
        if isinstance(test, ast.BoolOp):
            truths = [self.truth(value, launch, unknown) for value in test.values]
            decisive = isinstance(test.op, ast.Or)
            return decisive if decisive in truths else None if None in truths else not decisive
        if test not in self._usual:
            self._usual[test] = self._outcome(test, None)
        if self._usual[test] is None or not (read := self.read_by(test)) or not set(read).isdisjoint(unknown):
            return None
        return self._outcome(test, launch) if launch else self._usual[test]

    def _outcome(self, test: ast.expr, launch: Launch | None) -> bool | None:
        outcomes = {None if value is NOT_CONSTANT else bool(value) for value in self._values(test, launch, 0)}
        return outcomes.pop() if len(outcomes) == 1 else None

    def read_by(self, test: ast.expr) -> list[str]:
        """The options that the test depends on, as the user spells them."""
        if test not in self._read:
            self._read[test] = self._find_read(test)
        return self._read[test]

    def _find_read(self, test: ast.expr) -> list[str]:
        found, pending = [], list(ast.walk(test))
        for node in pending:
            if isinstance(node, ast.Attribute) and node.attr in self._declared:
                found.append(_flags(self._declared[node.attr][0])[-1])
            elif isinstance(node, ast.Name) and node.id.isupper():
                found.append(node.id)
            elif isinstance(node, ast.Constant) and node.value in self._declared:  # as in getattr
                found.append(_flags(self._declared[str(node.value)][0])[-1])
            elif variable := self._variable(node):
                found.append(variable)
            if isinstance(node, ast.Name | ast.Attribute) and not attribute_of(node):
                ends = (
                    end.node for end in self._project.flow.origins(node) if isinstance(end.node, ast.expr)
                )
                tests = (end for end in ends if not isinstance(end, ast.Call) or dotted(end.func) in _READERS)
                pending += [each for end in tests if end not in pending for each in ast.walk(end)]
        return list(dict.fromkeys(found))

    @cached_property
    def _declared(self) -> dict[str, list[ast.Call]]:
        """The `add_argument` calls of each option, but for those whose default the code may override."""
        found: dict[str, list[ast.Call]] = {}
        modules = self._project.mentioning(["add_argument", "set_defaults", "setattr("], among=self._paths)
        for call in (call for module in modules for call in module.calls.get("add_argument", ())):
            if flags := _flags(call):
                dest = constant(arguments(call).get("dest"))
                name = dest if isinstance(dest, str) else flags[-1].lstrip("-").replace("-", "_")
                found.setdefault(name, []).append(call)
        for module in modules:
            for call in module.calls.get("set_defaults", ()):
                if any(keyword.arg is None for keyword in call.keywords):
                    return {}
                found = {name: calls for name, calls in found.items() if name not in arguments(call)}
            if any(
                last_name(call.args[0]) == "args" for call in module.calls.get("setattr", ()) if call.args
            ):
                return {}
        return found

    def _variable(self, node: ast.AST) -> str:
        if isinstance(node, ast.Call) and node.args and dotted(node.func) in _ENVIRONMENT:
            return name if isinstance(name := constant(node.args[0]), str) else ""
        return ""

    def _values(self, node: ast.AST, launch: Launch | None, depth: int) -> list[Any]:
        if depth > _MAX_DEPTH:
            return [NOT_CONSTANT]
        match node:
            case ast.Constant(value):
                return [value]
            case ast.Compare(left, [kind], [right]):
                listed = isinstance(right, ast.List | ast.Tuple | ast.Set)
                ones = self._values(left, launch, depth + 1)
                if NOT_CONSTANT in ones:
                    return [NOT_CONSTANT]
                others = [constant(right)] if listed else self._values(right, launch, depth + 1)
                return [_applied(_COMPARISONS[type(kind)], one, other) for one in ones for other in others]
            case ast.Call(ast.Name(cast), [value]) if cast in _CASTS:
                return [_applied(_CASTS[cast], each) for each in self._values(value, launch, depth + 1)]
            case ast.Call(ast.Name("getattr"), [_, ast.Constant(str(name)), *_]) if name in self._declared:
                return [_option_value(call, launch) for call in self._declared[name]]
            case ast.Call(args=[_, *default]) if (name := self._variable(node)) and not node.keywords:
                if launch and name in launch.environment:
                    text = launch.environment[name].value
                    return [text if isinstance(text, str) else NOT_CONSTANT]
                is_the_launchers = name.endswith(("RANK", "WORLD_SIZE")) or name.startswith(
                    ("SLURM", "MASTER")
                )
                return [NOT_CONSTANT if is_the_launchers else constant(default[0]) if default else None]
            case ast.Name() | ast.Attribute():
                return self._named(node, launch, depth)
        return [constant(node) if isinstance(node, ast.UnaryOp) else NOT_CONSTANT]

    def _named(self, node: ast.Name | ast.Attribute, launch: Launch | None, depth: int) -> list[Any]:
        flow = self._project.flow
        calls = self._declared.get(node.attr, []) if isinstance(node, ast.Attribute) else []
        if last_name(node) == "local_rank":
            return [NOT_CONSTANT]
        values = [_option_value(call, launch) for call in calls]
        for end, keys in flow.origins(node):
            if end is not node:
                values += [NOT_CONSTANT] if keys else self._values(end, launch, depth + 1)
        return values or [NOT_CONSTANT]


def _flags(call: ast.Call) -> list[str]:
    """The one that names the attribute comes last."""
    flags = [flag for flag in map(constant, call.args) if isinstance(flag, str) and flag.startswith("-")]
    return sorted(flags, key=lambda flag: (flag.startswith("--"), -flags.index(flag)))


def _option_value(call: ast.Call, launch: Launch | None) -> Any:
    given, flags = arguments(call), _flags(call)
    switch = _SWITCHES.get(constant(given.get("action")))
    words = launch.arguments if launch else []
    if launch and any(word.prefix.partition("=")[0] in flags for word in words):
        if switch is not None:
            return switch
        word = launch.argument(*flags)
        cast = _CASTS.get(dotted(given["type"])) if "type" in given else str
        is_plain = word and isinstance(word.value, str) and "nargs" not in given and "action" not in given
        return _applied(cast, word.value) if cast and word and is_plain else NOT_CONSTANT
    if "default" in given:
        return constant(given["default"])
    return NOT_CONSTANT if "required" in given else None if switch is None else not switch


def _applied(function: Callable[..., Any], *values: Any) -> Any:
    if all(value is not NOT_CONSTANT for value in values):
        with contextlib.suppress(TypeError, ValueError):
            return function(*values)
    return NOT_CONSTANT
