"""apex's optimizers and Megatron's schedulers become plain PyTorch.

The new objects compute the same under Megatron too, so they do not wait for the rest of their job.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from cfgx.codemods.engine.changes import CodeChange
from cfgx.codemods.engine.nodes import (
    Function,
    arguments,
    attribute_of,
    call_of,
    has_spread,
    module_of,
)
from cfgx.codemods.engine.project import Project
from cfgx.codemods.megatron.names import IMPORTS, TEMPLATES, own_modules, references, short
from cfgx.codemods.shared import optimizers
from cfgx.job.job import SHELL_SUFFIXES

SCHEDULERS = ("OptimizerParamScheduler", "AnnealingLR")

_CURVE = ("max_lr", "min_lr", "lr_warmup_steps", "lr_decay_steps", "lr_decay_style")
_DECAY = ("start_wd", "end_wd", "wd_incr_steps", "wd_incr_style")
_RESUME = ("use_checkpoint_opt_param_scheduler", "override_opt_param_scheduler")
_OLD_RESUME = ("use_checkpoint_lr_scheduler", "override_lr_scheduler")
_CURRENT = ("optimizer", "init_lr", *_CURVE, *_DECAY, *_RESUME, "wsd_decay_steps", "lr_wsd_decay_style")
_WITHOUT_INIT = ("optimizer", *_CURVE, *_DECAY, *_RESUME)
_SECOND = ("optimizer", "max_lr", "min_lr", "warmup_steps", "decay_steps", "decay_style", *_OLD_RESUME)
_FIRST = (
    "optimizer",
    "start_lr",
    "warmup_iter",
    "total_iters",
    "decay_style",
    "last_iter",
    "min_lr",
    *_OLD_RESUME,
)
_RENAMED = dict(zip(_SECOND[3:], (*_CURVE[2:], *_RESUME), strict=True))
_MEMBERS = frozenset(
    {"step", "state_dict", "load_state_dict", "get_lr", "optimizer", "num_steps", "num_iters", *_CURVE}
)
_HINT = "Write the same curve as a torch LambdaLR, and run again."
_PLAIN = {"adam": optimizers.TORCH_ADAM, "sgd": optimizers.TORCH_SGD}


def rewrite_constructions(project: Project) -> Iterator[CodeChange]:
    for module in own_modules(project, IMPORTS, SCHEDULERS):
        for node, name in references(module).items():
            if short(name) in SCHEDULERS and (call := call_of(node)):
                yield _scheduler(project, call, short(name))
    for module in own_modules(project, "apex", "Fused"):
        if own_modules(project, IMPORTS, among=project.below(*project.above(module.path))):
            for call in optimizers.optimizer_calls(project.flow, module, "apex"):
                change = CodeChange(project, call)
                optimizers.rewrite_optimizer(change, call, _plain_class)
                yield change


def _plain_class(name: str) -> str | None:
    return _PLAIN.get(optimizers.family(name), optimizers.TORCH_ADAM) if name.startswith("apex.") else None


def _scheduler(project: Project, call: ast.Call, name: str) -> CodeChange:
    change = CodeChange(project, call)
    order = _order(project, call, name)
    cause = _obstacle(project, call, name, order)
    if cause:
        change.block(call, "scheduler", cause, _HINT)
        return change
    rename: dict[str | int, str] = {}
    if order not in (_CURRENT, _FIRST):
        for index, old in enumerate(arguments(call, order)):
            if index and (index < len(call.args) or old in _RENAMED):
                rename[index if index < len(call.args) else old] = _RENAMED.get(old, old)
    new = "IterationScheduler" if order == _FIRST else "SampleScheduler"
    change.edit_call(call, change.support(call, TEMPLATES / "lr_schedules.py", new), rename=rename)
    return change


def _order(project: Project, call: ast.Call, name: str) -> tuple[str, ...]:
    """The class's parameters: from the repository's own copy, else from how the call is spelt."""
    known = (_SECOND, _FIRST) if name == "AnnealingLR" else (_CURRENT, _WITHOUT_INIT)
    for function in project.flow.callees(call):
        if isinstance(function, Function):
            own = tuple(parameter.arg for parameter in function.args.args[1:])
            fitting = (o for o in known if own == o[: len(own)] or (o == _CURRENT and o == own[: len(o)]))
            return next(fitting, ())
    fitting_call = [order for order in known if _fits(project, call, order)]
    return fitting_call[0] if len(fitting_call) == 1 else ()


def _fits(project: Project, call: ast.Call, order: tuple[str, ...]) -> bool:
    given = arguments(call, order)
    last = next(each for each in ("wd_incr_style", "last_iter", "decay_style") if each in order)
    if not set(order[: order.index(last) + 1]) <= set(given) <= set(order) or len(call.args) > len(order):
        return False
    values = {name: project.flow.value(value) for name, value in given.items()}
    literals = {name: value for name, value in values.items() if isinstance(value, str | int | float)}
    by_place = set(order[: len(call.args)])
    # A switch that is given by position and is no literal would fit the signature one longer as well.
    return all(name in literals for name in by_place.intersection(_RESUME) if order != _CURRENT) and all(
        isinstance(value, str) == name.endswith("style") for name, value in literals.items()
    )


def _obstacle(project: Project, call: ast.Call, name: str, order: tuple[str, ...]) -> str:
    if has_spread(call):
        return f"the arguments of {name} come from a list or a dict"
    if not order or len(call.args) > len(order) or not set(arguments(call)) <= set(order):
        return f"these arguments do not tell which release's {name} this is"
    if own_modules(project, ('"lr_mult"', "'lr_mult'"), among=project.below(module_of(call).path)):
        return "some releases scale a group's rate by lr_mult, and others do not"
    if order in (_SECOND, _WITHOUT_INIT) and _counts_tokens(project):
        return "a launch script has this scheduler count tokens"
    for use in project.flow.uses(call):
        member = attribute_of(use)
        if member and (member.attr not in _MEMBERS or _steps_by_tokens(member)):
            return f"the script uses the scheduler's {member.attr} in a way that is not carried over"
    return ""


def _steps_by_tokens(member: ast.Attribute) -> bool:
    call = call_of(member)
    return member.attr == "step" and call is not None and len(call.args) + len(call.keywords) > 1


def _counts_tokens(project: Project) -> bool:
    scripts = (project.data(path) for path in project.paths if path.endswith(SHELL_SUFFIXES))
    return any(b"--lr-decay-tokens" in data or b"--lr-warmup-tokens" in data for data in scripts)
