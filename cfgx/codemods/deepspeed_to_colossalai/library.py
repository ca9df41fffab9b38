"""The rest of the `deepspeed` package, in every file that the job imports."""

from __future__ import annotations

import ast
import re

from cfgx.codemods.deepspeed_to_colossalai.engines import HELPERS
from cfgx.codemods.engine.changes import CodeChange, code
from cfgx.codemods.engine.module import Module, imported_name
from cfgx.codemods.engine.nodes import (
    ancestors,
    attribute_of,
    call_of,
    is_inside,
    is_statement,
    last_name,
    parent,
)
from cfgx.codemods.shared.deepspeed_configs import INITIALIZE
from cfgx.codemods.shared.schedulers import is_scheduler
from cfgx.frameworks.optimizers import listed_class

_COMM = "deepspeed.comm"
_ALSO_IN_TORCH = frozenset(
    [
        "ReduceOp",
        "all_gather",
        "all_gather_into_tensor",
        "all_gather_object",
        "all_reduce",
        "all_to_all",
        "all_to_all_single",
        "barrier",
        "broadcast",
        "broadcast_object_list",
        "destroy_process_group",
        "gather",
        "get_rank",
        "get_world_size",
        "irecv",
        "is_available",
        "is_initialized",
        "isend",
        "new_group",
        "recv",
        "reduce",
        "reduce_scatter",
        "reduce_scatter_tensor",
        "scatter",
        "send",
    ]
)
_ALSO_IN_COLOSSALAI = frozenset(
    [
        "Event",
        "Stream",
        "current_device",
        "current_stream",
        "device_count",
        "empty_cache",
        "get_rng_state",
        "is_available",
        "manual_seed",
        "manual_seed_all",
        "max_memory_allocated",
        "max_memory_reserved",
        "memory_allocated",
        "memory_reserved",
        "memory_stats",
        "reset_peak_memory_stats",
        "set_device",
        "set_rng_state",
        "stream",
        "synchronize",
    ]
)
_LOGGERS = ("deepspeed.utils.logger", "deepspeed.utils.logging.logger", "deepspeed.logger")
_DEVICE_NAMES = ("device_name", "current_device_name")
# These change what is trained, and work only under DeepSpeed's engine.
_OF_THE_ENGINE = (
    "moe",
    "pipe",
    "PipelineModule",
    "compress",
    "data_pipeline",
    "sequence",
    "tp_model_init",
    "zenflow",
)
_OF_THE_STATE = ("safe_get_", "safe_set_", "clip_grad_norm_")


def rewrite(change: CodeChange, modules: list[Module], paths: list[str]) -> None:
    flow = change.project.flow
    found = {module: flow.references(module, "deepspeed") for module in modules}
    configured = any(name.endswith("checkpointing.configure") for each in found.values() for _, name in each)
    for module, references in found.items():
        before = len(change.planned)
        for node, name in _without_renamed_comm(change, module, references):
            if name.endswith("checkpointing.is_configured") and (call := call_of(node)):
                change.replace(call, str(configured))
            elif not _rewrite(change, node, name):
                _leave(change, node, name)
        if module is modules[0] or len(change.planned) > before:
            change.retire(module, "deepspeed")
    for module in change.project.mentioning("HfDeepSpeedConfig(", among=paths):
        for call in module.calls.get("HfDeepSpeedConfig", ()):
            change.replace(call, "None")
            _note_whole_model(change, call)


def _without_renamed_comm(
    change: CodeChange, module: Module, references: list[tuple[ast.expr, str]]
) -> list[tuple[ast.expr, str]]:
    """`import deepspeed.comm as dist` becomes torch's, where that has all that the file uses."""
    for alias in (each for each in module.aliases if each.asname and imported_name(each) == _COMM):
        own = [(node, name) for node, name in references if ast.unparse(node).startswith(f"{alias.asname}.")]
        statement = parent(alias)
        if (
            own
            and len(getattr(statement, "names", ())) == 1
            and all(name.split(".")[2] in _ALSO_IN_TORCH for _, name in own)
        ):
            change.replace_statement(alias, f"import torch.distributed as {alias.asname}", neutral=True)
            references = [each for each in references if each not in own]
    return references


def _rewrite(change: CodeChange, node: ast.expr, name: str) -> bool:
    call, last, words = call_of(node), name.rpartition(".")[2], name.split(".")
    if listed_class(name) or is_scheduler(name):
        return any(map(call_of, change.project.flow.uses(node)))
    if name.startswith(f"{_COMM}.") and words[2] in _ALSO_IN_TORCH:
        change.replace(
            node, ".".join([change.package(node, "torch"), "distributed", *words[2:]]), neutral=True
        )
    elif last == "checkpoint" and "checkpointing" in words:
        function = change.symbol(node, "torch.utils.checkpoint.checkpoint")
        if call:
            change.edit_call(call, function, put={"use_reentrant": "True"})
        else:
            change.replace(
                node, f"{change.symbol(node, 'functools.partial')}({function}, use_reentrant=True)"
            )
    elif (
        "ZeroParamStatus" in words
        and isinstance(test := parent(node), ast.Compare)
        and _is_behind_hasattr(test)
    ):
        change.replace(test, "False")
    elif name.startswith(_LOGGERS) and last in ("logger", "debug", "info", "warning", "error"):
        logger = f"{change.symbol(node, 'colossalai.logging.get_dist_logger')}()"
        if last == "logger" or (call and (len(call.args) != 1 or call.keywords)):
            return False
        change.replace(node, f"{logger}.{last}", neutral=True)
    elif last == "DeepSpeedEngine" and _is_annotation(node):
        change.replace(node, f"{change.package(node, 'torch')}.nn.Module", neutral=True)
    elif call is None:
        return False
    elif last == "init_distributed":
        change.replace(call, f"{change.helper(node, HELPERS, 'launch_colossalai')}()")
    elif last in ("add_config_arguments", "RepeatingLoader"):
        change.edit_call(call, change.helper(node, HELPERS, last if last.islower() else "repeat_forever"))
    elif last in ("recursive_getattr", "recursive_setattr"):
        change.edit_call(call, change.helper(node, HELPERS, last), neutral=True)
    elif last in ("set_z3_leaf_modules", "register_external_parameter") and is_statement(call):
        change.remove(call)
    elif last == "get_local_rank":
        change.replace(call, f'int({change.package(node, "os")}.environ["LOCAL_RANK"])', neutral=True)
    elif last in ("configure", "reset") and "checkpointing" in words and is_statement(call):
        change.remove(call)
    elif last in ("Init", "GatheredParameters") and isinstance(parent(call), ast.withitem):
        change.replace(call, f"{change.package(node, 'contextlib')}.nullcontext()")
        if last == "Init":
            _note_whole_model(change, call)
    elif last == "get_accelerator":
        return _accelerator(change, call)
    else:
        return name == INITIALIZE
    return True


def _is_annotation(node: ast.expr) -> bool:
    notes = (getattr(above, field, None) for above in ancestors(node) for field in ("annotation", "returns"))
    return any(note and is_inside(node, note) for note in notes)


def _is_behind_hasattr(test: ast.Compare) -> bool:
    """Only DeepSpeed's own weights have a status, so such a test is never reached under Booster."""
    above = parent(test)
    earlier = (
        above.values[: above.values.index(test)]
        if isinstance(above, ast.BoolOp) and isinstance(above.op, ast.And)
        else []
    )
    return any(re.match(r"hasattr\(.*'ds_\w+'\)", ast.unparse(each)) for each in earlier)


def _note_whole_model(change: CodeChange, call: ast.Call) -> None:
    message = "under ZeRO-3 the model was built in shards, and each rank now builds all of it"
    change.note(
        call, "whole-model", message, "If it does not fit, build it under LazyInitContext.", "warning"
    )


def _accelerator(change: CodeChange, call: ast.Call) -> bool:
    asked = [each for use in change.project.flow.uses(call) if (each := attribute_of(use))]
    if not asked or not all(
        each.attr in _ALSO_IN_COLOSSALAI or (each.attr in _DEVICE_NAMES and call_of(each)) for each in asked
    ):
        return False
    if not (attribute_of(call) and last_name(parent(call)) in _DEVICE_NAMES):
        change.replace(call.func, change.symbol(call, "colossalai.accelerator.get_accelerator"), neutral=True)
    for each in asked:
        if each.attr in _DEVICE_NAMES and (named := call_of(each)):
            device = f"{change.symbol(each, 'colossalai.utils.get_current_device')}()"
            index = [*named.args, *(keyword.value for keyword in named.keywords)]
            new = f"str({device})" if each.attr == "current_device_name" else f"{device}.type"
            if index:
                new = f"str({change.package(each, 'torch')}.device({new}, {code(index[0])}))"
            change.replace(named, new, neutral=True)
    return True


def _leave(change: CodeChange, node: ast.expr, name: str) -> None:
    words = name.split(".")
    needs_engine = not set(words).isdisjoint(_OF_THE_ENGINE) or words[-1].startswith(_OF_THE_STATE)
    needs_engine |= words[-1].endswith(
        ("Engine", "Optimizer", "Optimizer_Stage3")
    )  # as in an isinstance test
    if needs_engine or name == INITIALIZE or listed_class(name) or is_scheduler(name) or words[-1] == "Init":
        hint = "Take it out of the job and run again, or migrate the job by hand."
        change.block(node, "needs-deepspeed", f"{name} has no counterpart under Booster", hint)
    else:
        hint = "Replace it; until then DeepSpeed must stay installed."
        change.todo(node, "still-deepspeed", f"{name} is left as it is", hint)
