"""Builds an optimizer from another library's class, so that it computes the same."""

from __future__ import annotations

import ast
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from cfgx.codegen.literals import literal
from cfgx.codemods.engine.changes import CodeChange
from cfgx.codemods.engine.flow import Flow
from cfgx.codemods.engine.module import Module
from cfgx.codemods.engine.nodes import NOT_CONSTANT, arguments, call_of, constant, parent
from cfgx.frameworks.optimizers import common_arguments, listed_class, optimizer_class

TORCH_ADAM = "torch.optim.AdamW"
"""As a target it stands for `Adam` too: the one with the source's kind of decay is written."""
TORCH_SGD = "torch.optim.SGD"
TORCH_ADAGRAD = "torch.optim.Adagrad"
HYBRID_ADAM = "colossalai.nn.optimizer.HybridAdam"
DEEPSPEED_ADAM = "deepspeed.ops.adam.FusedAdam"
DEEPSPEED_CPU_ADAM = "deepspeed.ops.adam.DeepSpeedCPUAdam"
DEEPSPEED_CPU_LION = "deepspeed.ops.lion.DeepSpeedCPULion"


class _Signature(NamedTuple):
    """How a class is called. Classes with equal signatures take the same arguments."""

    family: str
    order: tuple[str, ...]
    defaults: dict[str, Any]
    """By meaning: `decoupled` stands for whichever keyword says so."""
    switch: str
    """That keyword, if the class has one."""


_HINT = "Build the optimizer by hand from a class that the target takes."


class _ArgumentEdits(NamedTuple):
    """What `edit_call` is to do to the arguments."""

    rename: dict[str | int, str]
    drop: list[str | int]
    put: dict[str, str]


class _RefusedError(Exception):
    """The new class would not compute the same. The message says why."""


def family(qualified: str) -> str:
    """Classes of one family compute the same: the algorithm, or transformers-adam; "" if it is not known."""
    known = listed_class(qualified)
    if known is None:
        return ""
    return "transformers-adam" if known.adds_eps_before_bias_correction else known.algorithm


@cache
def _signature(qualified: str) -> _Signature:
    known = optimizer_class(qualified)
    keys = {key.dest: key for key in known.arguments()}
    order = tuple(name for name, key in keys.items() if key.position is not None)
    defaults: dict[str, Any] = {
        name: float(key.default)
        for name, key in keys.items()
        if name in common_arguments(known.algorithm) and type(key.default) in (int, float)
    }
    if isinstance(known.decoupled, bool):
        return _Signature(family(qualified), order, defaults | {"decoupled": known.decoupled}, "")
    switch = known.decoupled[0]
    return _Signature(family(qualified), order, defaults | {"decoupled": keys[switch].default}, switch)


def optimizer_calls(flow: Flow, module: Module, *packages: str) -> list[ast.Call]:
    """The constructions of the known classes of `packages` that `module` names, also through a variable."""
    named = (node for node, name in flow.references(module, *packages) if listed_class(name))
    return list(dict.fromkeys(call for node in named for use in flow.uses(node) if (call := call_of(use))))


def rewrite_optimizer(change: CodeChange, call: ast.Call, choose: Callable[[str], str | None]) -> bool:
    """Have `call` build the class that `choose` gives for its own, where None keeps it. False if blocked.

    Groups and expressions stay as they are written.
    """
    flow = change.project.flow
    sites = [(node, "" if keys else flow.name(node)) for node, keys in flow.origins(call.func)]
    wanted = [(node, name, choose(name) if name else None) for node, name in sites]
    if all(target in (None, name) for _, name, target in wanted):
        return True
    try:
        steps = [_plan(flow, call, name, target or name) for _, name, target in wanted]
        if any(plan != steps[0][1] for _, plan in steps):
            raise _RefusedError("the classes that this call may build would need different arguments")
    except _RefusedError as refusal:
        change.block(call, "optimizer", str(refusal), _HINT)
        return False
    callee = ""
    for (node, name, _), (target, _) in zip(wanted, steps, strict=True):
        if target != name and node is call.func:
            callee = class_name(change, node, target)
        elif target != name and isinstance(node, ast.expr):
            change.replace(node, class_name(change, node, target))
    plan = steps[0][1]
    change.edit_call(call, callee, rename=plan.rename, drop=plan.drop, put=plan.put)
    return True


def class_name(change: CodeChange, at: ast.AST, qualified: str) -> str:
    """torch's classes are written in full, and the others imported by name."""
    if qualified.startswith("torch."):
        return change.package(at, "torch") + qualified.removeprefix("torch")
    return change.symbol(at, qualified)


def _plan(flow: Flow, call: ast.Call, source: str, target: str) -> tuple[str, _ArgumentEdits]:
    if family(source) != family(target) or family(source) in ("", "lamb"):
        short = source.rpartition(".")[2] or "this optimizer"
        raise _RefusedError(f"{target.rpartition('.')[2]} does not compute what {short} does")
    old, new = _signature(source), _signature(target)
    if any(isinstance(arg, ast.Starred) for arg in call.args) or len(call.args) > len(old.order):
        raise _RefusedError("the optimizer's arguments come from a list")
    given = arguments(call, old.order)
    stated = {*given, *_spread_names(flow, call, source)}
    plan = _ArgumentEdits({}, [], {})
    mode = constant(given[old.switch]) if old.switch in given else old.defaults["decoupled"]
    if target == TORCH_ADAM and mode is not True:
        target, new = "torch.optim.Adam", _signature("torch.optim.Adam")
    in_place = True
    for index, (name, value) in enumerate(given.items()):
        label = index if index < len(call.args) else name
        spelt = _spelling(source, name, value, old, new)
        if name == old.switch and target.startswith("torch.") and mode is not NOT_CONSTANT:
            spelt = ""
        in_place = in_place and new.order[index : index + 1] == (spelt,)
        if not spelt:
            plan.drop.append(label)
        elif spelt != name if isinstance(label, str) else not in_place:
            plan.rename[label] = spelt
    for name, default in old.defaults.items():
        keyword, own = (new.switch, old.switch) if name == "decoupled" else (name, name)
        if own not in stated and new.defaults.get(name, default) != default:
            plan.put[keyword] = literal(default, as_given=True)
    return target, plan


def _spelling(source: str, name: str, value: ast.expr, old: _Signature, new: _Signature) -> str:
    """The argument's name in the new class; "" if it can go."""
    if name == old.order[0]:
        return new.order[0]
    if name == old.switch:
        return new.switch
    known = optimizer_class(source)
    if (
        name in common_arguments(known.algorithm)
        or old == new
        or (name == "bias_correction" and name in new.order)
    ):
        return name
    key = next((key for key in known.arguments() if key.dest == name), None)
    if key is None:
        if known.ignores_unknown_keywords or name in known.speed_keywords:
            return ""
    elif key.affects != "training" or constant(value) == key.default:
        return ""
    raise _RefusedError(f"the target's class has nothing like {name}={ast.unparse(value)}")


def _spread_names(flow: Flow, call: ast.Call, source: str) -> set[str]:
    """The keys of each `**options`, which must be spelt alike in every class."""
    names: set[str] = set()
    common = common_arguments(optimizer_class(source).algorithm)
    for spread in (keyword.value for keyword in call.keywords if keyword.arg is None):
        (node, keys), *others = flow.origins(spread)
        found: list[Any] = [None]
        if isinstance(node, ast.Dict):
            found = list(map(constant, node.keys))
        elif isinstance(node, ast.Call) and ast.unparse(node.func) == "dict" and not node.args:
            found = [keyword.arg for keyword in node.keywords]
        if others or keys or not common.issuperset(found) or _is_changed(flow, node):
            raise _RefusedError(f"the optimizer's arguments come from **{ast.unparse(spread)}")
        names.update(found)
    return names


def _is_changed(flow: Flow, table: ast.AST) -> bool:
    uses = flow.uses(table) if isinstance(table, ast.expr) else []
    return any(isinstance(parent(use), ast.Subscript | ast.Attribute) for use in uses)
