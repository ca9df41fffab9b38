"""Builds an optimizer from another library's class, so that it computes the same."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Any, NamedTuple

from cfgx.codemods.engine.changes import Change, literal
from cfgx.codemods.engine.flow import Flow
from cfgx.codemods.engine.module import Module
from cfgx.codemods.engine.nodes import NOT_CONSTANT, arguments, call_of, constant, parent

TORCH_ADAM = "torch.optim.AdamW"
"""As a target it stands for `Adam` too: the one with the source's kind of decay is written."""
TORCH_SGD = "torch.optim.SGD"
TORCH_ADAGRAD = "torch.optim.Adagrad"
HYBRID_ADAM = "colossalai.nn.optimizer.HybridAdam"
DEEPSPEED_ADAM = "deepspeed.ops.adam.FusedAdam"
DEEPSPEED_CPU_ADAM = "deepspeed.ops.adam.DeepSpeedCPUAdam"
DEEPSPEED_CPU_LION = "deepspeed.ops.lion.DeepSpeedCPULion"


class Signature(NamedTuple):
    family: str
    order: tuple[str, ...]
    defaults: dict[str, Any]
    """By meaning: `decoupled` stands for whichever keyword says so."""
    switch: str = ""
    """That keyword, if the class has one."""


def _adam(order: str, switch: str = "", **defaults: Any) -> Signature:
    return Signature(
        "adam", tuple(order.split()), {"lr": 1e-3, "weight_decay": 0.0, "decoupled": True} | defaults, switch
    )


_TORCH = "params lr betas eps weight_decay amsgrad"
_FUSED = "params lr bias_correction betas eps {} weight_decay amsgrad set_grad_none"
_ON_HOST = "model_params lr bias_correction betas eps weight_decay"
_COLOSSALAI = _adam(f"{_ON_HOST} adamw_mode nvme_offload_fraction nvme_offload_dir", "adamw_mode")
_SGD = ("params", "lr", "momentum", "dampening", "weight_decay", "nesterov")
_LION = ("lr", "betas", "weight_decay")
SIGNATURES = {
    ("torch", "Adam"): _adam(_TORCH, "decoupled_weight_decay", decoupled=False),
    ("torch", "AdamW"): _adam(_TORCH, weight_decay=0.01),
    ("apex", "FusedAdam"): _adam(_FUSED.format("adam_w_mode"), "adam_w_mode"),
    ("deepspeed", "FusedAdam"): _adam(_FUSED.format("adam_w_mode"), "adam_w_mode"),
    ("deepspeed", "DeepSpeedCPUAdam"): _adam(
        f"{_ON_HOST} amsgrad adamw_mode fp32_optimizer_states", "adamw_mode"
    ),
    ("colossalai", "HybridAdam"): _COLOSSALAI,
    ("colossalai", "CPUAdam"): _COLOSSALAI,
    ("colossalai", "FusedAdam"): _adam(_FUSED.format("adamw_mode"), "adamw_mode"),
    # It adds eps before the bias correction, as no other Adam does.
    ("transformers", "AdamW"): Signature(
        "transformers-adam", ("params", "lr", "betas", "eps", "weight_decay"), {}
    ),
    ("torch", "SGD"): Signature("sgd", _SGD, {}),
    ("apex", "FusedSGD"): Signature("sgd", (*_SGD, "wd_after_momentum"), {}),
    ("colossalai", "FusedSGD"): Signature("sgd", (*_SGD, "wd_after_momentum"), {}),
    ("torch", "Adagrad"): Signature(
        "adagrad", ("params", "lr", "lr_decay", "weight_decay", "initial_accumulator_value", "eps"), {}
    ),
    ("deepspeed", "DeepSpeedCPUAdagrad"): Signature(
        "adagrad", ("model_params", "lr", "eps", "weight_decay"), {}
    ),
    ("deepspeed", "FusedLion"): Signature("lion", ("params", *_LION), {}),
    ("deepspeed", "DeepSpeedCPULion"): Signature("lion", ("model_params", *_LION), {}),
    ("deepspeed", "FusedLamb"): Signature("lamb", ("params", "lr"), {}),
    ("apex", "FusedLAMB"): Signature("lamb", ("params", "lr"), {}),
    ("colossalai", "FusedLAMB"): Signature("lamb", ("params", "lr"), {}),
    ("colossalai", "Lamb"): Signature("lamb", ("params", "lr"), {}),
}
_ONLY_SPEED = frozenset(
    {"foreach", "fused", "capturable", "set_grad_none", "materialize_master_grads", "fp32_optimizer_states"}
    | {"nvme_offload_fraction", "nvme_offload_dir"}
)
_IDLE_AT = {"bias_correction": True, "amsgrad": False, "maximize": False, "differentiable": False}
_IDLE_AT |= {
    "wd_after_momentum": False,
    "master_weights": False,
    "lr_decay": False,
    "initial_accumulator_value": False,
}
_EVERYWHERE = frozenset({"lr", "betas", "eps", "weight_decay", "momentum", "dampening", "nesterov"})
_HINT = "Build the optimizer by hand from a class that the target takes."


class _Plan(NamedTuple):
    rename: dict[str | int, str]
    drop: list[str | int]
    put: dict[str, str]


class _RefusedError(Exception):
    pass


def signature(qualified: str) -> Signature | None:
    return SIGNATURES.get((qualified.partition(".")[0], qualified.rpartition(".")[2]))


def family(qualified: str) -> str:
    """adam, sgd, adagrad, lion, lamb or transformers-adam; "" for a class that is not known."""
    known = signature(qualified)
    return known.family if known else ""


def optimizer_calls(flow: Flow, module: Module, *packages: str) -> list[ast.Call]:
    """The constructions of the known classes of `packages` that `module` names, also through a variable."""
    named = (node for node, name in flow.references(module, *packages) if signature(name))
    return list(dict.fromkeys(call for node in named for use in flow.uses(node) if (call := call_of(use))))


def rewrite_optimizer(change: Change, call: ast.Call, choose: Callable[[str], str | None]) -> bool:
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


def class_name(change: Change, at: ast.AST, qualified: str) -> str:
    """torch's classes are written in full, and the others imported by name."""
    if qualified.startswith("torch."):
        return change.package(at, "torch") + qualified.removeprefix("torch")
    return change.symbol(at, qualified)


def _plan(flow: Flow, call: ast.Call, source: str, target: str) -> tuple[str, _Plan]:
    old, new = signature(source), signature(target)
    if old is None or new is None or old.family != new.family or old.family == "lamb":
        short = source.rpartition(".")[2] or "this optimizer"
        raise _RefusedError(f"{target.rpartition('.')[2]} does not compute what {short} does")
    if any(isinstance(arg, ast.Starred) for arg in call.args) or len(call.args) > len(old.order):
        raise _RefusedError("the optimizer's arguments come from a list")
    given = arguments(call, old.order)
    stated = {*given, *_spread_names(flow, call)}
    plan = _Plan({}, [], {})
    mode = constant(given[old.switch]) if old.switch in given else old.defaults.get("decoupled")
    if target == TORCH_ADAM and mode is not True:
        target, new = "torch.optim.Adam", SIGNATURES["torch", "Adam"]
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
        if own not in stated and new.defaults[name] != default:
            plan.put[keyword] = literal(default)
    return target, plan


def _spelling(source: str, name: str, value: ast.expr, old: Signature, new: Signature) -> str:
    """The argument's name in the new class; "" if it can go."""
    if name == old.order[0]:
        return new.order[0]
    if name == old.switch:
        return new.switch
    is_idle = name in _IDLE_AT and constant(value) == _IDLE_AT[name]
    if name in _EVERYWHERE or (name == "bias_correction" and name in new.order) or old == new:
        return name
    swallowed = source.endswith("HybridAdam") and name not in old.order
    if name in _ONLY_SPEED or is_idle or swallowed:
        return ""
    raise _RefusedError(f"the target's class has nothing like {name}={ast.unparse(value)}")


def _spread_names(flow: Flow, call: ast.Call) -> set[str]:
    """The keys of each `**options`, which must be spelt alike in every class."""
    names: set[str] = set()
    for spread in (keyword.value for keyword in call.keywords if keyword.arg is None):
        (node, keys), *others = flow.origins(spread)
        found: list[Any] = [None]
        if isinstance(node, ast.Dict):
            found = list(map(constant, node.keys))
        elif isinstance(node, ast.Call) and ast.unparse(node.func) == "dict" and not node.args:
            found = [keyword.arg for keyword in node.keywords]
        if others or keys or not _EVERYWHERE.issuperset(found) or _is_changed(flow, node):
            raise _RefusedError(f"the optimizer's arguments come from **{ast.unparse(spread)}")
        names.update(found)
    return names


def _is_changed(flow: Flow, table: ast.AST) -> bool:
    uses = flow.uses(table) if isinstance(table, ast.expr) else []
    return any(isinstance(parent(use), ast.Subscript | ast.Attribute) for use in uses)
