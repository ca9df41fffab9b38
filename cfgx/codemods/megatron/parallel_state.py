"""Megatron's parallel state, in a job whose ranks are all data-parallel."""

from __future__ import annotations

import ast
import re

from cfgx.codemods.engine.changes import CodeChange
from cfgx.codemods.engine.nodes import arguments, has_spread, is_statement

START = "initialize_model_parallel"

_DEGREE = r"(?:(?:tensor_|pipeline_|expert_)?model|context)_parallel"
_FROM_TORCH = {
    r"get_data_parallel_rank": "get_rank()",
    r"get_data_parallel_world_size": "get_world_size()",
    r"get_data_parallel_group": "group.WORLD",
    r"get_(?:tensor_)?model_parallel_src_rank": "get_rank()",
}
_FIXED = {
    r"get_data_parallel_src_rank": "0",
    rf"get_{_DEGREE}_rank": "0",
    rf"get_{_DEGREE}_world_size": "1",
    r"is_pipeline_(?:first|last)_stage": "True",
    r"get_virtual_pipeline_model_parallel_(?:rank|world_size)": "None",
}
_SIZES = (
    "tensor_model_parallel_size",
    "pipeline_model_parallel_size",
    "virtual_pipeline_model_parallel_size",
)
_HARMLESS = ("order", "distributed_timeout_minutes", "create_gloo_process_groups")


def is_state(name: str) -> bool:
    setup = (START, "destroy_model_parallel", "model_parallel_cuda_manual_seed")
    return name in setup or _answer(_FROM_TORCH | _FIXED, name) is not None


def rewrite_state(change: CodeChange, call: ast.Call, name: str) -> bool:
    """False where `name` is nothing of the parallel state that can be answered."""
    if name == START:
        _check_degrees(change, call)
    if name in (START, "destroy_model_parallel") and is_statement(call):
        change.remove(call)
        return True
    if name == "model_parallel_cuda_manual_seed" and len(call.args) == 1 and not call.keywords:
        change.edit_call(call, f"{change.package(call, 'torch')}.cuda.manual_seed")
        return True
    if answer := _answer(_FROM_TORCH, name):
        change.replace(call, f"{change.package(call, 'torch.distributed')}.{answer}")
    elif answer := _answer(_FIXED, name):
        change.replace(call, answer)
    return answer is not None


def _answer(table: dict[str, str], name: str) -> str | None:
    return next((code for pattern, code in table.items() if re.fullmatch(pattern, name)), None)


def _check_degrees(change: CodeChange, call: ast.Call) -> None:
    given = {name: value for name, value in arguments(call, _SIZES).items() if name not in _HARMLESS}
    split = any(change.project.flow.value(value) not in (1, None) for value in given.values())
    if split or has_spread(call) or len(call.args) > len(_SIZES):
        message = "the job may split its model over ranks, which the script's own layers would have to do"
        hint = "Make every degree a literal 1 and run again, or port the job with `cfgx convert`."
        change.block(call, "model-parallel", message, hint)
