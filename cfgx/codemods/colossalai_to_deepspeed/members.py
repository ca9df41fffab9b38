"""Everything else that the job does with its Booster, plugin, model and optimizer."""

from __future__ import annotations

import ast
import re

from cfgx.codegen.literals import literal
from cfgx.codemods.colossalai_to_deepspeed.job import BoostedProgram, members
from cfgx.codemods.colossalai_to_deepspeed.pruning import FIXED
from cfgx.codemods.engine.changes import code
from cfgx.codemods.engine.nodes import (
    arguments,
    attribute_of,
    call_of,
    constant,
    dotted,
    is_statement,
    last_name,
    parent,
)

_SUPPORTED = {"save_model", "load_model", "save_optimizer", "load_optimizer", "save_lr_scheduler"}
_SUPPORTED |= {"load_lr_scheduler", "prepare_dataloader", "save_lora_as_pretrained"}
_OF_THE_WORLD = {"dp_size": "get_world_size()", "world_size": "get_world_size()", "rank": "get_rank()"}
_OF_THE_WORLD |= {"dp_group": "group.WORLD", "mixed_dp_group": "group.WORLD"}
_LORA = {"model", "pretrained_dir", "lora_config"}
_LONE_GROUPS = ("tp_group", "pp_group", "sp_group")
_HARMLESS = re.compile(
    r"isinstance|print|str|repr|type|id|info|debug|warning|format|SimpleNamespace|Namespace"
)
_BY_HAND = "Rewrite this line by hand; it raises AttributeError until then."


def rewrite_members(job: BoostedProgram) -> None:
    for member in members((*job.boosters, *job.plugins)):
        if job.is_live(member) and member not in job.settled and not _is_anothers_backward(job, member):
            job.change.claim(member)
            job.change.claim(call_of(member) or member)
            _of_booster(job, member)
    for boost in job.boosts:
        is_sharded = any(traits.profile == "gemini" for traits in job.traits_of(boost))
        for member in members(boost.models):
            if job.is_live(member):
                _of_model(job, member, is_sharded)
        for member in members(boost.optimizers):
            if job.is_live(member) and member not in job.settled:
                _of_optimizer(job, member)
    optimizers = [use for boost in job.boosts for use in boost.optimizers]
    for use in (*job.boosters, *job.plugins, *optimizers):
        if job.is_live(use):
            _check_escape(job, use)
    _check_strays(job, {*job.boosters, *optimizers})


def _is_anothers_backward(job: BoostedProgram, member: ast.AST) -> bool:
    """A sibling of the job's trainer class seems to hold its Booster too."""
    call = call_of(member) if last_name(member) == "backward" else None
    optimizer = arguments(call, ("loss", "optimizer")).get("optimizer") if call else None
    return optimizer is not None and job.is_anothers(optimizer)


def _of_booster(job: BoostedProgram, member: ast.Attribute) -> None:
    change, name, call = job.change, member.attr, call_of(member)
    user = parent(member)
    if name == "plugin":
        change.replace(member, code(member.value))
    elif name in _SUPPORTED:
        change.replace(member, job.support(member, name))
        if name == "load_optimizer":
            message = "optimizer checkpoints that ColossalAI wrote cannot be loaded; model checkpoints can"
            change.note(member, "old-checkpoints", message, "Resume such a run before migrating.", "warning")
    elif name == "enable_lora" and call and len(call.args) < 4 and {k.arg for k in call.keywords} <= _LORA:
        change.replace(member, job.support(member, name))
    elif name == "no_sync" and call:
        _drop_no_sync(job, call)
    elif name in FIXED and not attribute_of(member):
        change.replace(member, literal(FIXED[name], as_given=True))
    elif name in _OF_THE_WORLD:
        change.replace(member, f"{change.package(member, 'torch.distributed')}.{_OF_THE_WORLD[name]}")
    elif name in _LONE_GROUPS and (asked := _asked_of_group(job, user)) is not None:
        change.replace(asked[0], asked[1])
    elif name == "__class__":
        change.note(member, "plugin-class", "the plugin's class is now dict", severity="warning")
    elif name == "backward":
        change.block(
            member, "loop-not-found", "the optimizer of this call is not known", "Migrate it by hand."
        )
    else:
        change.todo(member, "booster-member", f"a DeepSpeed config has nothing like {name}", _BY_HAND)


def _asked_of_group(job: BoostedProgram, user: ast.AST) -> tuple[ast.expr, str] | None:
    """Each rank is alone in its tensor and pipeline groups."""
    call = parent(user) if isinstance(user, ast.keyword) else user
    answers = {"torch.distributed.get_rank": "0", "torch.distributed.get_world_size": "1"}
    answer = answers.get(job.flow.name(call.func)) if isinstance(call, ast.Call) else None
    return (call, answer) if answer and isinstance(call, ast.Call) else None


def _drop_no_sync(job: BoostedProgram, call: ast.Call) -> None:
    """The engine reduces only what it must, and refuses to step inside its own `no_sync`."""
    item = parent(call)
    if isinstance(item, ast.IfExp):
        other = item.orelse if call is item.body else item.body
        if isinstance(other, ast.Call) and job.flow.name(other.func) == "contextlib.nullcontext":
            item = parent(item)
    statement = parent(item)
    if isinstance(item, ast.withitem) and isinstance(statement, ast.With) and len(statement.items) == 1:
        job.change.unwrap(statement)
    else:
        job.change.replace(call, f"{job.change.symbol(call, 'contextlib.nullcontext')}()")
    job.gone.add(call)


def _of_model(job: BoostedProgram, member: ast.Attribute, is_sharded: bool) -> None:
    change, call, above = job.change, call_of(member), attribute_of(member)
    if member.attr == "unwrap" and call:
        change.replace(call, f"{code(member.value)}.module")
    elif member.attr == "module" and above and above.attr == "module":
        change.replace(above, code(member))
    elif member.attr in ("train", "eval") and call and not is_statement(call):
        message = f"the engine's {member.attr}() returns None"
        change.block(member, "model-member", message, "Call it as a statement of its own, and run again.")
    elif member.attr == "load_state_dict" or (member.attr == "state_dict" and is_sharded):
        message = f"{member.attr} does not reach the weights that the engine keeps"
        hint = "Use booster.save_model or booster.load_model, and run again."
        change.block(member, "model-member", message, hint)


def _of_optimizer(job: BoostedProgram, member: ast.Attribute) -> None:
    call = call_of(member)
    if member.attr in ("optim", "unwrap"):
        inner = f"{job.support(member, 'inner_optimizer')}({code(member.value)})"
        job.change.replace(call or member, inner)
    elif member.attr == "get_grad_norm" and call and not call.args:
        job.change.replace(call, f'getattr({code(member.value)}, "_global_grad_norm", None)')
    elif member.attr not in ("param_groups", "__class__"):
        message = f"DeepSpeed's optimizer does not do what ColossalAI's does for {member.attr}"
        hint = "Take this use out, run again, and put it back by hand."
        job.change.block(member, "optimizer-member", message, hint)


def _check_escape(job: BoostedProgram, use: ast.expr) -> None:
    """An object that goes into code which is out of sight may be used there in the old way."""
    above = parent(use)
    call = parent(above) if isinstance(above, ast.keyword) else above
    if not isinstance(call, ast.Call) or call.func is use or call in job.constructions:
        return
    name = last_name(call.func)
    asked = constant(call.args[1]) if name in ("getattr", "hasattr") and len(call.args) > 1 else None
    if asked in (*FIXED, *_OF_THE_WORLD, *_LONE_GROUPS, "param_groups"):
        return  # as under TorchDDPPlugin, which has none of these
    is_known = call.func in job.settled or name in _SUPPORTED or _HARMLESS.fullmatch(name)
    is_scheduler = re.search(r"(?i)schedul|LR$", job.flow.name(call.func))
    functions = job.flow.callees(call)
    is_followed = functions and all(use in job.flow.passed(call, each).values() for each in functions)
    if not (is_known or is_scheduler or is_followed):
        message = f"{dotted(use) or 'this object'} is handed to {name or 'code'}, where it cannot be followed"
        job.change.block(
            call, "escapes", message, "Call the function by its name, or migrate the job by hand."
        )


def _check_strays(job: BoostedProgram, followed: set[ast.expr]) -> None:
    """Calls that look like the job's own, on an object whose source is unknown."""
    for module in job.modules:
        for method, looks in (("backward", "booster"), ("step", "optim"), ("save_model", "booster")):
            for call in job.live(module.calls.get(method, ())):
                owner = call.func.value if isinstance(call.func, ast.Attribute) else None
                if not owner or owner in followed or looks not in last_name(owner).lower():
                    continue
                if any(
                    isinstance(node, ast.Attribute | ast.Subscript) for node, _ in job.flow.origins(owner)
                ):
                    message = f"it is not known whether {ast.unparse(owner)} comes from this job's Booster"
                    job.change.block(call, "escapes", message, "Pass it as a plain argument, and run again.")
