"""Hands a loop's model, backward pass and update to the target."""

from __future__ import annotations

import ast
from typing import NamedTuple

from cfgx.base.values import Position
from cfgx.codemods.engine.changes import CodeChange, call_code, code
from cfgx.codemods.engine.module import Module
from cfgx.codemods.engine.nodes import (
    arguments,
    attribute_of,
    block_of,
    call_of,
    dotted,
    has_spread,
    is_statement,
    last_name,
    parent,
    scope_of,
)
from cfgx.codemods.megatron.names import TEMPLATES
from cfgx.codemods.shared.optimizers import optimizer_calls

STEPS = TEMPLATES / "training_steps.py"
SYNC = "finalize_model_grads"
HINT = "Port this job by hand; `cfgx convert` translates its settings."

_TORCH_WRAPPERS = (
    "torch.nn.parallel.DistributedDataParallel",
    "torch.nn.parallel.distributed.DistributedDataParallel",
)
_TORCH_OPTIONS = frozenset(
    {"module", "device_ids", "output_device", "process_group", "bucket_cap_mb", "find_unused_parameters"}
    | {"gradient_as_bucket_view", "static_graph"}
)
_MODEL_MEMBERS = frozenset(
    {"module", "parameters", "named_parameters", "train", "eval", "training", "no_sync"}
)
_BUFFER_CALLS = ("zero_grad_buffer", "finish_grad_sync")
# Under Megatron's wrapper `.grad` is empty, so code that works on it would start to have an effect.
_GRADIENT_NAMES = ("grad", "main_grad", "clip_grad_norm_", "clip_grad_value_")


class OwnLoopJob(NamedTuple):
    """The modules of a job that runs its own loop on Megatron's parts, and the change that rewrites them."""

    change: CodeChange
    modules: list[Module]
    names: dict[ast.expr, str]
    """Megatron's names in the modules."""

    def calls(self, name: str) -> list[ast.Call]:
        return [call for node, each in self.names.items() if each == name and (call := call_of(node))]

    def refuse(self, at: ast.AST | Position, cause: str) -> None:
        self.change.block(at, "loop", cause, HINT)

    def members(self, made: ast.Call) -> list[ast.Attribute]:
        return list(filter(None, map(attribute_of, self.change.project.flow.uses(made))))


def rewrite_stepping(job: OwnLoopJob, target: str) -> None:
    change, flow = job.change, job.change.project.flow
    own, built = job.calls("DistributedDataParallel"), job.calls("get_megatron_optimizer")
    wrappers = own + [call for module in job.modules for call in flow.calls(module, *_TORCH_WRAPPERS)]
    optimizers = built + [call for m in job.modules for call in optimizer_calls(flow, m, "torch", "apex")]
    if len(wrappers) != 1 or len(optimizers) != 1 or len(own) != len(built) or has_spread(wrappers[0]):
        cause = "the job does not pair one DistributedDataParallel with one optimizer of the same library"
        job.refuse(change.anchor, cause)
        return
    (wrapper,), (optimizer,) = wrappers, optimizers
    new = change.support(wrapper, TEMPLATES / f"{target}_parallel.py", "DataParallel")
    if own:
        _from_megatron(job, wrapper, optimizer, new)
    else:
        _from_torch(job, wrapper, optimizer, new)
    steps = [call_of(member) for member in job.members(optimizer) if member.attr == "step"]
    if not steps or any(call is None or call.args or call.keywords for call in steps):
        job.refuse(optimizer, "the loop is not seen to call this optimizer's step() plainly")
    for call in filter(None, steps):
        change.replace(call, f"{_model_at(job, wrapper, call)}.step()")
    for call in (call for module in job.modules for call in module.calls.get("backward", ())):
        if isinstance(call.func, ast.Attribute) and not call.args and not call.keywords:
            change.replace(call, f"{_model_at(job, wrapper, call)}.backward({code(call.func.value)})")
        else:
            job.refuse(call, "this backward pass takes arguments")


def _from_megatron(job: OwnLoopJob, wrapper: ast.Call, optimizer: ast.Call, new: str) -> None:
    change = job.change
    given = arguments(wrapper, ("config", "ddp_config", "module", "other"))
    if set(given) != {"config", "ddp_config", "module"}:
        job.refuse(wrapper, "the wrapper takes more than its two configs and the model")
        return
    change.replace(wrapper, call_code(new, code(given["module"])))
    given = arguments(optimizer, ("config", "model_chunks", "other"))
    origins = change.project.flow.origins(given.get("config", optimizer))
    if set(given) != {"config", "model_chunks"} or any(
        n not in job.calls("OptimizerConfig") for n, _ in origins
    ):
        job.refuse(optimizer, "the optimizer is built from more than an OptimizerConfig and the model")
    change.edit_call(optimizer, change.support(optimizer, STEPS, "build_optimizer"))
    members = job.members(wrapper)
    _allow(job, members, _MODEL_MEMBERS.union(_BUFFER_CALLS))
    used = {member.attr for member in members}
    if "zero_grad_buffer" not in used or not ("finish_grad_sync" in used or SYNC in job.names.values()):
        job.refuse(wrapper, "the loop is not seen to zero the gradient buffer and to average it")
    _allow(job, job.members(optimizer), frozenset({"step", "zero_grad", "param_groups"}))
    # The buffer holds the gradients, so the optimizer's own zero_grad never cleared them.
    for member in (*members, *job.members(optimizer)):
        if member.attr in (*_BUFFER_CALLS, "zero_grad"):
            call = call_of(member)
            if call is None or not is_statement(call):
                job.refuse(member, f"{member.attr} is not called plainly")
            elif member.attr == "zero_grad_buffer":
                change.replace(call, f"{code(member.value)}.zero_grad()")
            else:
                change.remove(call)
    for module in job.modules:
        for node in (node for name in _GRADIENT_NAMES for node in module.loads.get(name, ())):
            job.refuse(node, f"the script works on gradients itself, through {last_name(node)}")


def _from_torch(job: OwnLoopJob, wrapper: ast.Call, optimizer: ast.Call, new: str) -> None:
    change = job.change
    given = arguments(wrapper, ("module", "device_ids", "output_device", "other"))
    if not _TORCH_OPTIONS.issuperset(given) or "module" not in given or SYNC in job.names.values():
        job.refuse(wrapper, "the wrapper is set up in a way that is not carried over")
        return
    kept = {name: code(value) for name, value in given.items() if name == "find_unused_parameters"}
    change.replace(wrapper, call_code(new, code(given["module"]), **kept))
    members = job.members(wrapper)
    _allow(job, members, _MODEL_MEMBERS | {"zero_grad", "state_dict", "load_state_dict"})
    if all(member.attr != "zero_grad" for member in (*members, *job.members(optimizer))):
        job.refuse(optimizer, "the loop is not seen to zero its gradients")
    for module in job.modules:
        for node in (node for name in ("GradScaler", "amp", "half") for node in module.loads.get(name, ())):
            job.refuse(node, "the script manages 16-bit precision itself")
    wrapped, made = parent(wrapper), parent(optimizer)
    if isinstance(wrapped, ast.Assign) and made in block_of(wrapped) and isinstance(made, ast.Assign):
        model, name = dotted(wrapped.targets[0]), dotted(made.targets[0])
        if model and name:
            change.insert_after(max(wrapped, made, key=lambda each: each.lineno), f"{model}.attach({name})")
            return
    for use in change.project.flow.uses(optimizer):
        made = parent(use)
        if (
            isinstance(made, ast.Assign)
            and dotted(made.targets[0])
            and (model := _name_at(job, wrapper, made))
        ):
            change.insert_after(made, f"{model}.attach({dotted(made.targets[0])})")
            return
    job.refuse(optimizer, "the wrapped model and this optimizer are not assigned in one function")


def _allow(job: OwnLoopJob, members: list[ast.Attribute], allowed: frozenset[str]) -> None:
    for member in members:
        if member.attr not in allowed:
            job.refuse(member, f"{member.attr} has no counterpart here")


def _model_at(job: OwnLoopJob, wrapper: ast.Call, site: ast.Call) -> str:
    name = _name_at(job, wrapper, site)
    if not name:
        job.refuse(site, "no name for the wrapped model is at hand here")
    return name or "model"


def _name_at(job: OwnLoopJob, wrapper: ast.Call, site: ast.stmt | ast.expr) -> str:
    """A name that holds the wrapped model, and nothing else, by the time of `site`."""
    flow = job.change.project.flow
    for use in flow.uses(wrapper):
        in_time = scope_of(use) is scope_of(site) and use.lineno <= (site.end_lineno or 0)
        if in_time and dotted(use) and [node for node, _ in flow.origins(use)] == [wrapper]:
            return dotted(use)
    return ""
