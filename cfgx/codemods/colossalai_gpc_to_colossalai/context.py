"""What a script asks of gpc, answered for a job in which every rank is a data-parallel one."""

from __future__ import annotations

import ast

from cfgx.codemods.colossalai_to_colossalai.imports import SETUP
from cfgx.codemods.colossalai_to_colossalai.jobs import GPC
from cfgx.codemods.colossalai_to_colossalai.names import LEGACY
from cfgx.codemods.engine.changes import CodeChange
from cfgx.codemods.engine.nodes import call_of, has_spread, is_statement, last_name, parent

_RANK, _SIZE = "{0}.get_rank()", "{0}.get_world_size()"
_ATTRIBUTES = {"data_parallel_size": _SIZE, "pipeline_parallel_size": "1", "tensor_parallel_size": "1"}
_WITHOUT_MODE = {
    "get_global_rank": _RANK,
    "destroy": "{0}.destroy_process_group()",
    "is_using_pp": "False",
    "is_using_sequence": "False",
    "is_using_ddp": f"{_SIZE} > 1",
    "is_dp_rank_0": f"{_RANK} == 0",
    "is_tp_rank_0": "True",
    "is_no_pp_or_last_stage": "True",
    "is_pipeline_first_stage": "True",
    "is_pipeline_last_stage": "True",
}
# The answer for all ranks, and for a group of this rank alone.
_BY_MODE = {
    "get_local_rank": (_RANK, "0"),
    "get_world_size": (_SIZE, "1"),
    "is_first_rank": (f"{_RANK} == 0", "True"),
    "is_last_rank": (f"{_RANK} == {_SIZE} - 1", "True"),
    "is_initialized": ("{0}.is_initialized()", "False"),
    "get_group": ("{0}.group.WORLD", ""),
    "get_ranks_in_group": (f"list(range({_SIZE}))", ""),
}
_MODES = {"GLOBAL": 0, "DATA": 0, "TENSOR": 1, "PIPELINE": 1, "PARALLEL_1D": 1, "SEQUENCE": 1}
_TAKES_ANY_OPERAND = (ast.If, ast.While, ast.Assign, ast.Return, ast.BoolOp, ast.keyword, ast.IfExp)


def answer(change: CodeChange, node: ast.expr, name: str) -> ast.expr | None:
    """Rewrite the query that `node`, today's `name`, is part of, and give it; None if it has no answer."""
    if name.startswith(f"{GPC}."):
        member, *rest = name.removeprefix(f"{GPC}.").split(".")
    elif name.startswith(f"{LEGACY}.utils.") and last_name(node).startswith("is_"):
        member, rest = name.rpartition(".")[2], []
    else:
        return None
    for _ in rest:
        assert isinstance(node, ast.Attribute)
        node = node.value
    if member == "config" and isinstance(getattr(node, "ctx", None), ast.Load):
        change.replace(node, change.support(node, SETUP, "job_config"))
        return node
    call, template = call_of(node), _ATTRIBUTES.get(member, "")
    if call and not has_spread(call):
        node, given = call, [*call.args, *(keyword.value for keyword in call.keywords)]
        if not given:
            template = _WITHOUT_MODE.get(member, "") if member != "destroy" or is_statement(call) else ""
        elif member in _BY_MODE and "ParallelMode." in change.project.flow.name(given[0]):
            side = _MODES.get(last_name(given[0]))
            template = "" if side is None else _BY_MODE[member][side]
    if not template:
        return None
    new = template.format(change.package(node, "torch.distributed") if "{0}" in template else "")
    change.replace(
        node, f"({new})" if " " in new and not isinstance(parent(node), _TAKES_ANY_OPERAND) else new
    )
    return node
