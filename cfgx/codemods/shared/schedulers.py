"""Replaces a framework's scheduler by plain PyTorch with the same rate at every step.

torch's and Transformers' own schedulers work under every framework, and stay.
"""

from __future__ import annotations

import ast
from pathlib import Path
from typing import Any

from cfgx.codegen.literals import literal
from cfgx.codemods.engine.changes import CodeChange
from cfgx.codemods.engine.flow import Flow
from cfgx.codemods.engine.module import Module
from cfgx.codemods.engine.nodes import arguments, call_of, has_spread, module_of
from cfgx.codemods.engine.snippets import parameters
from cfgx.codemods.shared.optimizers import class_name
from cfgx.frameworks import deepspeed
from cfgx.frameworks.colossalai import chained_cosine_overshoots
from cfgx.schemas.keys import schema

SCHEDULES = Path(__file__).parent / "templates" / "schedules.py"

_FUNCTIONS = {
    ("deepspeed", "WarmupLR"): "warmup_lr",
    ("deepspeed", "WarmupDecayLR"): "warmup_decay_lr",
    ("deepspeed", "WarmupCosineLR"): "warmup_cosine_lr",
    ("deepspeed", "LRRangeTest"): "lr_range_test",
    ("deepspeed", "OneCycle"): "one_cycle",
    ("colossalai", "LinearWarmupLR"): "linear_warmup_lr",
    ("colossalai", "CosineAnnealingWarmupLR"): "cosine_warmup_lr",
    ("colossalai", "FlatAnnealingLR"): "flat_annealing_lr",
    ("colossalai", "FlatAnnealingWarmupLR"): "flat_annealing_warmup_lr",
    ("colossalai", "PolynomialLR"): "polynomial_lr",
    ("colossalai", "PolynomialWarmupLR"): "polynomial_warmup_lr",
    ("colossalai", "MultiStepWarmupLR"): "multi_step_warmup_lr",
    ("colossalai", "OneCycleLR"): "one_cycle_lr",
}
# ColossalAI's classes that are torch's, but for `total_steps` in second place.
_TORCH_CLASSES = (
    "CosineAnnealingLR",
    "MultiStepLR",
    "StepLR",
    "ExponentialLR",
    "LambdaLR",
    "MultiplicativeLR",
)
_NOT_THEIRS = ("first_at_own_rate", "runs_on", "flat_steps", "overshoot")
_HINT = "Write the same curve as a torch LambdaLR, and run again."


def _key(qualified: str) -> tuple[str, str]:
    return qualified.partition(".")[0], qualified.rpartition(".")[2]


def is_scheduler(qualified: str) -> bool:
    package, name = _key(qualified)
    return (package, name) in _FUNCTIONS or (package == "colossalai" and name in _TORCH_CLASSES)


def scheduler_calls(flow: Flow, module: Module, *packages: str) -> list[ast.Call]:
    """The constructions of the schedulers of `packages` that `module` names, also through a variable."""
    named = (node for node, name in flow.references(module, *packages) if is_scheduler(name))
    return list(dict.fromkeys(call for node in named for use in flow.uses(node) if (call := call_of(use))))


def rewrite_scheduler(change: CodeChange, call: ast.Call, support: Path | None = None) -> bool:
    """False if the job is blocked. A call of any other class is left alone.

    The function comes from the `support` module, or else is copied into the file.
    """
    flow = change.project.flow
    (site, _), *others = flow.origins(call.func)
    names = flow.names(call.func)
    if not any(map(is_scheduler, names)):
        return True
    package, name = _key(names[0])
    function = _FUNCTIONS.get((package, name))
    if others or function == "" or not isinstance(site, ast.expr):
        cause = (
            "the scheduler's class is chosen at run time"
            if others
            else f"{name} has no counterpart in PyTorch"
        )
        change.block(call, "scheduler", cause, _HINT)
        return False
    if function is None:
        return _to_torch(change, call, site, name)
    theirs = [each for each in parameters(SCHEDULES, function) if each not in _NOT_THEIRS]
    strays = [each for each in arguments(call) if each not in theirs and function != "one_cycle_lr"]
    if len(call.args) > len(theirs) or (strays and package == "deepspeed"):
        change.block(
            call, "scheduler", f"{name} is given {strays[0] if strays else 'a step to resume from'}", _HINT
        )
        return False
    put = _habits(change, call, package, function)
    if "warmup_max_lr" in arguments(call, theirs) or has_spread(call):
        put.pop("warmup_max_lr", None)
    callee = change.support(site, support, function) if support else change.helper(site, SCHEDULES, function)
    _point(change, call, site, callee, put=put, drop=strays)
    return True


def deepspeed_schedule(change: CodeChange, at: ast.AST, name: str) -> tuple[str, dict[str, str]] | None:
    """The function for a class of DeepSpeed's, and the keywords that keep the release's behaviour."""
    function = _FUNCTIONS.get(("deepspeed", name))
    return (function, _habits(change, at, "deepspeed", function)) if function else None


def _release(change: CodeChange, at: ast.AST, package: str) -> str | None:
    return change.project.source_release or change.project.pinned(module_of(at).path, package)


def _habits(change: CodeChange, call: ast.AST, package: str, function: str) -> dict[str, str]:
    """What the class did in the release that the job runs on."""
    release, takes = _release(change, call, package), parameters(SCHEDULES, function)
    if package == "deepspeed":
        fixes = {
            "first_at_own_rate": deepspeed.SCHEDULER_SETS_FIRST_RATE,
            "runs_on": deepspeed.COSINE_STOPS_AT_END,
        }
        put = {name: "True" for name, fix in fixes.items() if name in takes and not fix.holds_in(release)}
        peak = schema("deepspeed")["scheduler.params.WarmupLR.warmup_max_lr"].default_in(release)
        if function == "warmup_lr" and peak is not None:
            put["warmup_max_lr"] = literal(peak, as_given=True)
        return put
    torch = change.project.pinned(module_of(call).path, "torch")
    overshoots = chained_cosine_overshoots(release, torch)
    return {"overshoot": "True"} if overshoots and "overshoot" in takes else {}


def _to_torch(change: CodeChange, call: ast.Call, site: ast.expr, name: str) -> bool:
    if has_spread(call):
        change.block(call, "scheduler", f"the arguments of {name} come from a list or a dict", _HINT)
        return False
    defaults = {key.dest: key.default for key in schema("colossalai").arguments(name)}
    order = tuple(defaults)
    given = arguments(call, order)
    drop: list[str | int] = [each for each in given if each not in order]
    rename: dict[str | int, str] = {}
    if name == "CosineAnnealingLR":
        rename["total_steps"] = "T_max"
    else:
        drop.append(1 if len(call.args) > 1 else "total_steps")
    if "milestones" in defaults:
        defaults["milestones"] = []  # what its None stands for
    put = {
        key.dest: literal(defaults[key.dest], as_given=True)
        for key in schema("torch").arguments(f"torch.optim.lr_scheduler.{name}")
        if key.dest not in given and defaults.get(key.dest) not in (None, key.default)
    }
    callee = class_name(change, site, f"torch.optim.lr_scheduler.{name}")
    _point(change, call, site, callee, put=put, drop=drop, rename=rename)
    return True


def _point(change: CodeChange, call: ast.Call, site: ast.expr, callee: str, **edits: Any) -> None:
    if site is not call.func:
        change.replace(site, callee)
    change.edit_call(call, callee if site is call.func else "", **edits)
