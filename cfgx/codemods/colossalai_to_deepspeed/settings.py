"""A plugin's arguments, each as code and, where it is fixed, as a value."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Any, NamedTuple

from cfgx.codegen.literals import literal
from cfgx.codemods.colossalai_to_deepspeed.job import BoostedProgram
from cfgx.codemods.engine.changes import operand
from cfgx.codemods.engine.flow import Flow
from cfgx.codemods.engine.nodes import NOT_CONSTANT, arguments, attribute_of, constant, dotted, parent
from cfgx.schemas.keys import schema


class PluginValue(NamedTuple):
    """Code for one value of the new config, with the value itself where the script fixes it."""

    code: str
    value: Any = NOT_CONSTANT
    node: ast.expr | None = None

    @property
    def is_fixed(self) -> bool:
        return self.value is not NOT_CONSTANT

    @property
    def truth(self) -> bool | None:
        return bool(self.value) if self.is_fixed else None

    def through(self, function: Callable[[Any], Any], template: str) -> PluginValue:
        """`function` of the value, or else `template` around the code."""
        return fixed(function(self.value)) if self.is_fixed else PluginValue(template.format(self.code))


def fixed(value: Any) -> PluginValue:
    return PluginValue(literal(value, as_given=True), value)


def both(one: PluginValue, other: PluginValue) -> PluginValue:
    if one.is_fixed:
        return other if one.value else fixed(False)
    return both(other, one) if other.is_fixed else PluginValue(f"{one.code} and {other.code}")


def either(one: PluginValue, other: PluginValue) -> PluginValue:
    if one.is_fixed:
        return fixed(True) if one.value else other
    return either(other, one) if other.is_fixed else PluginValue(f"({one.code} or {other.code})")


def _number(node: ast.expr) -> Any:
    """A literal, or a small power such as `2**16`."""
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Pow):
        base, power = constant(node.left), constant(node.right)
        if isinstance(base, int | float) and isinstance(power, int) and 0 < base <= 10 and abs(power) < 100:
            return base**power
    return constant(node)


class PluginArguments:
    """The arguments of one call of a plugin's class, with the defaults of the job's release."""

    def __init__(
        self, flow: Flow, call: ast.Call, order: tuple[str, ...], plugin: str, release: str | None
    ) -> None:
        self._plugin, self._release = plugin, release
        self.given = arguments(call, order)
        self._spreads = {k.value: _keys(flow, k.value) for k in call.keywords if k.arg is None}

    def __getitem__(self, name: str) -> PluginValue:
        return self.get(name, self.default(name))

    def default(self, name: str) -> Any:
        """A release that lacks the argument counts as the first that has it."""
        key = schema("colossalai")[f"{self._plugin}.{name}"]
        return key.default_in(self._release if key.exists_in(self._release) else key.since)

    def get(self, name: str, default: Any) -> PluginValue:
        if node := self.given.get(name):
            return PluginValue(operand(node), _number(node), node)
        found = fixed(default)
        for spread, keys in self._spreads.items():
            if keys is None or name in keys:
                found = PluginValue(f'{operand(spread)}.get("{name}", {found.code})')
        return found


def _keys(flow: Flow, table: ast.expr) -> set[Any] | None:
    """Every key that the dict may have; None if that is not known."""
    keys: set[Any] = set()
    for node, inner in flow.origins(table):
        if isinstance(node, ast.Dict) and not inner:
            keys.update(map(constant, node.keys))
        elif isinstance(node, ast.Call) and dotted(node.func) == "dict" and not node.args and not inner:
            keys.update(keyword.arg or NOT_CONSTANT for keyword in node.keywords)
        else:
            return None
        for use in flow.uses(node):
            if isinstance(above := parent(use), ast.Subscript):
                keys.add(constant(above.slice))
            elif attribute_of(use) or isinstance(above, ast.Call):
                return None
    return None if NOT_CONSTANT in keys else keys


def usual_value(job: BoostedProgram, setting: PluginValue) -> Any:
    """The value, or that of a command-line option which is left out. Else NOT_CONSTANT."""
    if setting.is_fixed or setting.node is None:
        return setting.value
    option = _option(job, setting.node)
    if option is None:
        return job.flow.value(setting.node)
    given = arguments(option)
    if "default" in given:
        return constant(given["default"])
    return {"store_true": False, "store_false": True}.get(constant(given.get("action")))


def launched_values(job: BoostedProgram, setting: PluginValue) -> list[str]:
    """What the job's launch lines give to the option behind `setting`; "" for a switch."""
    option = _option(job, setting.node) if setting.node else None
    if option is None:
        return []
    flags = [str(constant(each)) for each in option.args]
    if "action" in arguments(option):
        return ["" for start in job.starts for word in start.launch.arguments if word.shown in flags]
    return [word.shown for start in job.starts if (word := start.launch.argument(*flags))]


def _option(job: BoostedProgram, node: ast.expr) -> ast.Call | None:
    """The `add_argument` call behind `args.name`."""
    if not isinstance(node, ast.Attribute):
        return None
    found = (
        call
        for module in job.project.mentioning("add_argument", among=job.paths)
        for call in module.calls.get("add_argument", ())
        if any(str(constant(flag)).lstrip("-").replace("-", "_") == node.attr for flag in call.args)
    )
    return next(found, None)
