"""The names that the job takes from ColossalAI. Most stay, and come from the support module."""

from __future__ import annotations

import ast
import re

from cfgx.codegen.literals import literal
from cfgx.codegen.template import load
from cfgx.codemods.colossalai_to_deepspeed.job import SUPPORT, BoostedProgram, colossalai_name, members
from cfgx.codemods.colossalai_to_deepspeed.reach import is_unreachable
from cfgx.codemods.engine.changes import CodeChange
from cfgx.codemods.engine.module import bound_name, imported_name
from cfgx.codemods.engine.nodes import ancestors, arguments, call_of, has_spread, parent
from cfgx.codemods.shared.optimizers import DEEPSPEED_ADAM, TORCH_SGD, family, rewrite_optimizer
from cfgx.codemods.shared.quoted_types import forget_quoted_types
from cfgx.codemods.shared.schedulers import is_scheduler, rewrite_scheduler, scheduler_calls
from cfgx.frameworks.colossalai import LAUNCH_TAKES_CONFIG, LAUNCHERS
from cfgx.frameworks.optimizers import listed_class
from cfgx.schemas.releases import latest

_ONLY_AS_TYPES = ("ModelWrapper", "OptimizerWrapper", "GeminiDDP")
"""The support module's classes of these names are built in another way."""
_ALSO_IN_LEGACY = ("get_current_device", "get_dist_logger", "disable_existing_loggers", "get_default_parser")
_IN_ANY_JOB = (*_ALSO_IN_LEGACY, "DistCoordinator", "DistributedLogger", "get_accelerator", "set_seed")
"""These also serve a job that stays on ColossalAI."""
_ONLY_FOR_SHARDS = re.compile(r"colossalai\.shardformer\.(policies\..*|.*GradientCheckpointConfig)")
"""Their results do nothing on one stage and one shard."""
_ON_BOTH_ACCELERATORS = re.compile(
    r"is_available|synchronize|empty_cache|device_count|(get_)?current_device|set_device|manual_seed(_all)?|name"
    r"|(reset_)?(max_)?memory_allocated|(max_)?memory_reserved|(reset_peak_)?memory_stats|get_rng_state|autocast"
    r"|set_rng_state|current_stream|default_stream|stream|initial_seed"
)
_TRAINS = re.compile(
    r"colossalai\.(legacy|core|context|zero|moe|amp|tensor|nn|booster|lazy|interface|checkpoint_io|cluster"
    r"|pipeline|shardformer\.(layer|Shard))"
)


def rewrite_library(job: BoostedProgram) -> None:
    for module in job.modules:
        for call in scheduler_calls(job.flow, module, "colossalai"):
            if job.off_by_default(call) and not rewrite_scheduler(CodeChange(job.project, call), call):
                continue  # `_leave` has it raise
            rewrite_scheduler(job.change, call, SUPPORT)
            job.gone.update(site for site, _ in job.flow.origins(call.func))
        job.change.retire(module, "colossalai")
        forget_quoted_types(job.change, module, "colossalai")
    for node, qualified in job.references:
        if job.is_live(node) and not _rewrite(job, node, qualified):
            _leave(job, node, qualified)


def _is_supplied(qualified: str) -> bool:
    name = colossalai_name(qualified)
    return bool(load(SUPPORT).meanings(name)) and (".legacy." not in qualified or name in _ALSO_IN_LEGACY)


def _supply(job: BoostedProgram, node: ast.expr, name: str) -> None:
    """Only the import changes, wherever it is. A dotted name becomes a bare one."""
    neutral = name in _IN_ANY_JOB or _is_annotation(node)
    if not isinstance(node, ast.Name):
        job.change.replace(node, job.support(node, name), neutral=neutral)
        return
    job.change.replace(node, node.id, neutral=neutral)  # ties this job to the others that share the file
    aliases = [each for each in job.flow.bindings(node) if isinstance(each, ast.alias) and each.name != "*"]
    for alias in (each for each in aliases if colossalai_name(imported_name(each))):
        job.support(alias, name, bound_name(alias))
    if not aliases:
        job.support(node, name, node.id)


def _rewrite(job: BoostedProgram, node: ast.expr, qualified: str) -> bool:
    change, name, call = job.change, colossalai_name(qualified), call_of(node)
    owner = qualified.rpartition(".")[0]
    if listed_class(qualified) and not _is_annotation(node):
        return _optimizer(job, node, qualified)
    if _is_supplied(qualified) and not listed_class(qualified):
        if not _is_used_as_supplied(job, node, name):
            return False
        if call and name in LAUNCHERS:
            _drop_config(job, call)
        elif call and name == "LazyInitContext":
            message = (
                "each rank now builds the whole model at once, which may draw other random first weights"
            )
            hint = "If it does not fit in host memory, build it under deepspeed.zero.Init."
            change.note(call, "lazy-init", message, hint, "warning")
        _supply(job, node, name)
    elif isinstance(node, ast.Attribute) and name == "materialize" and _is_supplied(owner):
        _supply(job, node.value, colossalai_name(owner))
    elif _is_annotation(node):
        known = "optim.Optimizer" if listed_class(qualified) else ""
        known = known or ("optim.lr_scheduler.LRScheduler" if is_scheduler(qualified) else "")
        change.replace(node, f"{change.package(node, 'torch')}.{known}" if known else "object")
    elif owner == "colossalai.utils.device" and _ON_BOTH_ACCELERATORS.fullmatch(name):
        change.replace(node, f"{job.support(node, 'get_accelerator')}().{name}", neutral=True)
    elif name == "__version__":
        change.replace(node, literal(job.release or latest("colossalai"), as_given=True))
    elif call and _ONLY_FOR_SHARDS.fullmatch(qualified) and not members(job.flow.uses(call)):
        if isinstance(statement := parent(call), ast.Assign) and len(statement.targets) == 1:
            target = ast.unparse(statement.targets[0])
            change.replace_statement(call, f"{target} = None  # {name} does nothing on one shard")
        else:
            change.replace(call, "None")
        job.gone.add(call)
    elif name == "colo_set_process_memory_fraction":
        change.replace(node, f"{change.package(node, 'torch')}.cuda.set_per_process_memory_fraction")
    elif name == "colo_device_memory_capacity":
        change.replace(node, f"{change.package(node, 'deepspeed')}.get_accelerator().total_memory")
    else:
        return False
    return True


def _is_used_as_supplied(job: BoostedProgram, node: ast.expr, name: str) -> bool:
    call = call_of(node)
    if name in _ONLY_AS_TYPES:
        return call is None and not isinstance(parent(node), ast.ClassDef)
    if name == "get_accelerator" and call:
        return all(_ON_BOTH_ACCELERATORS.fullmatch(each.attr) for each in members(job.flow.uses(call)))
    if name == "GeneralCheckpointIO":
        used = members(job.flow.uses(call)) if call else []
        return bool(used) and all(each.attr in ("load_model", "save_model") for each in used)
    return True


def _optimizer(job: BoostedProgram, node: ast.expr, qualified: str) -> bool:
    """DeepSpeed's class where the arguments are in sight, and else one that takes ColossalAI's."""
    call, target = call_of(node), {"adam": DEEPSPEED_ADAM, "sgd": TORCH_SGD}.get(family(qualified))
    if colossalai_name(qualified) in ("HybridAdam", "CPUAdam") and (call is None or has_spread(call)):
        _supply(job, node, "HybridAdam")
    elif call and target:
        rewrite_optimizer(job.change, call, lambda _: target)
    else:
        return False
    return True


def _drop_config(job: BoostedProgram, call: ast.Call) -> None:
    """Older releases demand one, and a Booster job does not read it."""
    if "config" in arguments(call):
        job.change.edit_call(call, drop=["config"])
    elif call.args and (LAUNCH_TAKES_CONFIG.holds_in(job.release) or isinstance(call.args[0], ast.Dict)):
        job.change.edit_call(call, drop=[0])


def _is_annotation(node: ast.AST) -> bool:
    fields = ("annotation", "returns")
    return any(
        getattr(parent(each), field, None) is each for each in (node, *ancestors(node)) for field in fields
    )


def _leave(job: BoostedProgram, node: ast.expr, qualified: str) -> None:
    change, trains = job.change, _TRAINS.match(qualified) or colossalai_name(qualified) in LAUNCHERS
    message, hint = f"{qualified} has no counterpart", "Replace it by plain PyTorch, and run again."
    if is_unreachable(job, node):
        change.replace(node, f"{job.support(node, 'not_migrated')}({literal(colossalai_name(qualified))})")
    elif ".checkpoint_io" in qualified:  # a save comes hours in, so it must not be left to raise
        change.block(node, "colossalai-feature", message, hint)
    elif trains or job.off_by_default(node):
        change.unsupported(node, "colossalai-feature", message, hint)
    else:
        message += ", so the file still needs ColossalAI"
        change.todo(node, "colossalai-left", message, "Replace or remove it.")
