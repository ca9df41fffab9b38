"""The names that the job takes from ColossalAI: launch, devices, logging, lazy init and schedulers."""

from __future__ import annotations

import ast
import re

from cfgx.codegen.literals import literal
from cfgx.codemods.colossalai_to_deepspeed.job import (
    PROFILES,
    BoostedProgram,
    colossalai_name,
    members,
    method_calls,
)
from cfgx.codemods.engine.changes import call_code, code
from cfgx.codemods.engine.module import Module
from cfgx.codemods.engine.nodes import (
    ancestors,
    arguments,
    call_of,
    dotted,
    has_spread,
    is_statement,
    module_of,
    parent,
)
from cfgx.codemods.shared.schedulers import is_scheduler, rewrite_scheduler, scheduler_calls
from cfgx.frameworks.colossalai import LAUNCH_TAKES_CONFIG
from cfgx.frameworks.optimizers import listed_class
from cfgx.schemas.releases import latest

_SUPPORT = {
    "DistCoordinator": "Ranks",
    "get_dist_logger": "rank_logger",
    "DistributedLogger": "RankLogger",
    "disable_existing_loggers": "quiet_other_loggers",
    "get_current_device": "current_device",
    "set_seed": "seed_generators",
}
_LAUNCHES = {
    "launch_from_torch": ("backend", "seed", "verbose"),
    "launch": ("rank", "world_size", "host", "port", "backend", "local_rank", "seed", "verbose"),
    "launch_from_slurm": ("host", "port", "backend", "seed", "verbose"),
    "launch_from_openmpi": ("host", "port", "backend", "seed", "verbose"),
}
_RANK_VARIABLES = {
    "launch_from_slurm": {"rank": "SLURM_PROCID", "world_size": "SLURM_NPROCS"},
    "launch_from_openmpi": {
        "rank": "OMPI_COMM_WORLD_RANK",
        "world_size": "OMPI_COMM_WORLD_SIZE",
        "local_rank": "OMPI_COMM_WORLD_LOCAL_RANK",
    },
}
_ON_BOTH_ACCELERATORS = re.compile(
    r"is_available|synchronize|empty_cache|device_count|(get_)?current_device|set_device|manual_seed(_all)?|name"
    r"|(reset_)?(max_)?memory_allocated|(max_)?memory_reserved|(reset_peak_)?memory_stats|[gs]et_rng_state"
)
_CONFIG_TYPES = {*PROFILES, "Booster", "Plugin", "DPPluginBase", "PipelinePluginBase"}
_OTHER_TYPES = {"OptimizerWrapper": "optim.Optimizer", "ModelWrapper": "nn.Module"}
_TRAINS = re.compile(
    r"colossalai\.(legacy|core|context|zero|moe|amp|tensor|nn|booster|lazy|shardformer\.(layer|Shard))"
)


def rewrite_library(job: BoostedProgram, of_other_jobs: set[str]) -> None:
    """A file that the job only imports is rewritten too, unless another job imports it."""
    reached = [module.path for module in job.modules]
    own = [path for path in job.paths if path not in of_other_jobs]
    for module in job.project.mentioning("colossalai", among=dict.fromkeys((*reached, *own))):
        _rewrite_module(job, module)
    shared = [path for path in job.paths if path in of_other_jobs and path not in reached]
    for module in job.project.mentioning("colossalai", among=shared):
        named = job.flow.references(module, "colossalai")
        if any(colossalai_name(name) in _LAUNCHES for _, name in named):
            _rewrite_module(job, module)
        elif named:
            message = (
                "several jobs import this file; what none of them has rewritten in it still needs ColossalAI"
            )
            job.change.note(named[0][0], "colossalai-left", message, severity="warning")


def _rewrite_module(job: BoostedProgram, module: Module) -> None:
    for call in job.live(scheduler_calls(job.flow, module, "colossalai")):
        rewrite_scheduler(job.change, call)
        job.settled.update(site for site, _ in job.flow.origins(call.func))
    for node, qualified in job.flow.references(module, "colossalai"):
        if job.is_live(node) and node not in job.settled and not _rewrite(job, node, qualified):
            _leave(job, node, qualified)
    job.change.retire(module, "colossalai")


def _rewrite(job: BoostedProgram, node: ast.expr, qualified: str) -> bool:
    change, name, call = job.change, colossalai_name(qualified), call_of(node)
    if ".legacy." in qualified and name not in _SUPPORT and not name.startswith("colo_"):
        return False
    if name in _SUPPORT:
        change.replace(node, job.support(node, _SUPPORT[name]))
    elif _is_annotation(node):
        known = _OTHER_TYPES.get(name) or ("optim.Optimizer" if listed_class(qualified) else "")
        known = known or ("optim.lr_scheduler.LRScheduler" if is_scheduler(qualified) else "")
        new = f"{change.package(node, 'torch')}.{known}" if known else "object"
        change.replace(node, "dict" if name in _CONFIG_TYPES else new)
    elif name == "__version__":
        change.replace(node, literal(_release(job, node) or latest("colossalai"), as_given=True))
    elif call is None:
        return False
    elif name in _LAUNCHES:
        return _launch(job, call, name)
    elif name == "get_accelerator":
        return _accelerator(job, call)
    elif name == "LazyInitContext":
        return _lazy(job, call)
    elif name == "materialize" and "LazyInitContext" in qualified and call.args:
        change.replace(call, code(call.args[0]))
    elif name == "PipelineGradientCheckpointConfig" and not members(job.flow.uses(call)):
        change.replace(call, "None")  # it only chose how many layers of each stage to recompute
    elif name == "PipelineGraph" and (asked := method_calls([call], "get_v_schedule")):
        change.replace(asked[0], "None")
    elif name == "colo_set_process_memory_fraction":
        change.replace(node, f"{change.package(node, 'torch')}.cuda.set_per_process_memory_fraction")
    elif name == "colo_device_memory_capacity":
        change.replace(node, f"{change.package(node, 'deepspeed')}.get_accelerator().total_memory")
    else:
        return False
    return True


def _release(job: BoostedProgram, node: ast.AST) -> str | None:
    return job.project.source_release or job.project.pinned(module_of(node).path, "colossalai")


def _is_annotation(node: ast.AST) -> bool:
    fields = ("annotation", "returns")
    return any(
        getattr(parent(each), field, None) is each for each in (node, *ancestors(node)) for field in fields
    )


def _leave(job: BoostedProgram, node: ast.expr, qualified: str) -> None:
    test = parent(parent(node)) if isinstance(parent(node), ast.Tuple) else parent(node)
    if isinstance(test, ast.Call) and dotted(test.func) == "isinstance" and job.is_anothers(test.args[0]):
        return
    if _TRAINS.match(qualified) or colossalai_name(qualified) in _LAUNCHES:
        message = f"{qualified} takes part in training, and this use of it has no counterpart"
        job.change.block(node, "colossalai-feature", message, "Replace it by plain PyTorch, and run again.")
    else:
        message = f"{qualified} has no counterpart, so the file still needs ColossalAI"
        job.change.todo(node, "colossalai-left", message, "Replace or remove it.")


def _launch(job: BoostedProgram, call: ast.Call, name: str) -> bool:
    if has_spread(call) or not is_statement(call):
        return False
    change, order = job.change, _LAUNCHES[name]
    is_old = LAUNCH_TAKES_CONFIG.holds_in(_release(job, call))
    takes_config = is_old or any(isinstance(arg, ast.Dict) for arg in call.args[:1])
    order = ("config", *order) if takes_config else order
    given = {key: code(value) for key, value in arguments(call, order).items()}
    lines = [f"{change.package(call, 'deepspeed')}.init_distributed()"]
    if name != "launch_from_torch":
        for key, variable in _RANK_VARIABLES.get(name, {}).items():
            given[key] = f'{change.package(call, "os")}.environ["{variable}"]'
        place = {
            key: given[key] for key in ("rank", "world_size", "host", "port", "local_rank") if key in given
        }
        lines.insert(0, call_code(job.support(call, "export_rendezvous"), **place))
    lines.append(f"{job.support(call, 'set_device_and_seed')}({given.get('seed', '1024')})")
    change.replace_statement(call, "\n".join(lines))
    return True


def _accelerator(job: BoostedProgram, call: ast.Call) -> bool:
    change, used = job.change, members(job.flow.uses(call))
    if not all(_ON_BOTH_ACCELERATORS.fullmatch(member.attr) for member in used):
        return False
    for member in used:
        asked = call_of(member)
        if member.attr == "get_current_device":
            change.replace(member, job.support(member, "current_device"))
        elif member.attr == "name":
            change.replace(member, f"{code(member.value)}.device_name()")
        elif asked and "device" in arguments(asked):
            change.edit_call(asked, rename={"device": "device_index"})
    if not any(member.value is call and member.attr == "get_current_device" for member in used):
        change.replace(call.func, f"{change.package(call, 'deepspeed')}.get_accelerator")
    return True


def _lazy(job: BoostedProgram, call: ast.Call) -> bool:
    if members(job.flow.uses(call)):
        return False
    job.change.replace(call, f"{job.change.symbol(call, 'contextlib.nullcontext')}()")
    job.gone.add(call)
    message = "each rank now builds the whole model at once, which may draw other random first weights"
    hint = "If it does not fit in host memory, build it under deepspeed.zero.Init with a stage 3 config."
    job.change.note(call, "lazy-init", message, hint, "warning")
    return True
