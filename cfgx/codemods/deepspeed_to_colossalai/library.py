"""The rest of the `deepspeed` package, in every file that the job imports."""

from __future__ import annotations

import ast
import re

from cfgx.codemods.deepspeed_to_colossalai import clients
from cfgx.codemods.deepspeed_to_colossalai.engines import SUPPORT
from cfgx.codemods.deepspeed_to_colossalai.imports import Imports
from cfgx.codemods.deepspeed_to_colossalai.settings import LATEST_RELEASE
from cfgx.codemods.engine.branches import off_by_default
from cfgx.codemods.engine.changes import CodeChange
from cfgx.codemods.engine.module import Module, imported_name
from cfgx.codemods.engine.nodes import (
    ancestors,
    block_of,
    call_of,
    constant,
    is_inside,
    is_statement,
    last_name,
    module_of,
    parent,
    statement_of,
)
from cfgx.codemods.shared.deepspeed_configs import INITIALIZE
from cfgx.codemods.shared.quoted_types import forget_quoted_types
from cfgx.codemods.shared.schedulers import is_scheduler
from cfgx.frameworks.optimizers import listed_class

_COMM = "deepspeed.comm"
_ALSO_IN_TORCH = frozenset(
    [
        "ProcessGroup",
        "ReduceOp",
        "get_global_rank",
        "monitored_barrier",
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
        "init_process_group",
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
_SUPPLIED = {
    "DeepSpeedCPUAdam": "CPUAdam",
    "DeepSpeedEngine": "BoosterEngine",
    "GatheredParameters": "gathered_parameters",
    "Init": "whole_model",
    **{
        name: name
        for name in (
            "FusedAdam",
            "RepeatingLoader",
            "ZeroParamStatus",
            "add_config_arguments",
            "clone_tensors_for_torch_save",
            "convert_zero_checkpoint_to_fp32_state_dict",
            "get_accelerator",
            "get_fp32_state_dict_from_zero_checkpoint",
            "get_local_rank",
            "init_distributed",
            "initialize",
            "is_zero_supported_optimizer",
            "load_state_dict_from_zero_checkpoint",
            "log_dist",
            "logger",
            "memory_status",
            "recursive_getattr",
            "recursive_setattr",
            "safe_get_full_fp32_param",
            "safe_get_full_grad",
            "safe_get_full_optimizer_state",
            "see_memory_usage",
            "set_random_seed",
        )
    },
}
"""The support module's counterpart, by the last part of DeepSpeed's name."""
_ONLY_TUNING = (
    r"\.(set_z3_leaf_modules|(un)?register_external_parameter|estimate_zero\w+|log_summary|"
    r"checkpointing\.(configure|reset)|ops\.op_builder\.\w+)$"
)
# These change what is trained, and work only under DeepSpeed's engine.
_OF_THE_ENGINE = (
    r"\.(moe|pipe|PipelineModule|compression|data_pipeline|sequence|tp_model_init|zenflow|groups|safe_[gs]et)|"
    r"(Engine|Optimizer|Optimizer_Stage3|\.DeepSpeedConfig)$"
)
_LAUNCHER_VARIABLES = {
    "LOCAL_SIZE": "LOCAL_WORLD_SIZE",
    "CROSS_RANK": "GROUP_RANK",
    "CROSS_SIZE": "GROUP_WORLD_SIZE",
}


def rewrite(change: CodeChange, modules: list[Module], paths: list[str], keeps_initialize: bool) -> None:
    for module in modules:
        before, imports = len(change.planned), Imports(change, module)
        done = clients.rewrite_all_in(change, module)
        references = change.project.flow.references(module, "deepspeed")
        references = _without_configured_checkpointing(change, references)
        for node, name in _without_renamed_comm(change, module, references):
            is_done = node in done or (name == INITIALIZE and not keeps_initialize)
            if not is_done and not _supply(change, imports, node, name) and not _rewrite(change, node, name):
                imports.is_needed |= not _leave(change, node, name)
        if module is modules[0] or len(change.planned) > before or imports.swapped or not references:
            imports.rewrite()
            forget_quoted_types(change, module, "deepspeed")
    for module in change.project.mentioning(
        ["HfDeepSpeedConfig(", "DeepSpeedEngine", "find_spec", *_LAUNCHER_VARIABLES], among=paths
    ):
        _rewrite_mentions(change, module)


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


def _without_configured_checkpointing(
    change: CodeChange, references: list[tuple[ast.expr, str]]
) -> list[tuple[ast.expr, str]]:
    """`if checkpointing.is_configured():` keeps the side that the repository takes."""
    for node, name in references:
        test = call_of(node) if name.endswith("checkpointing.is_configured") else None
        if test and isinstance(branch := parent(test), ast.If):
            taken = _configures_checkpointing(change)
            change.keep_side(branch, taken)
            gone = [test, *(branch.orelse if taken else branch.body)]
            references = [each for each in references if not any(is_inside(each[0], g) for g in gone)]
    return references


def _configures_checkpointing(change: CodeChange) -> bool:
    return bool(change.project.mentioning("checkpointing.configure("))


def _supply(change: CodeChange, imports: Imports, node: ast.expr, name: str) -> bool:
    """Take the name from the support module. Attributes may follow it, as in `logger.info`."""
    words = name.split(".")
    while isinstance(node, ast.Attribute) and words[-1] not in _SUPPLIED and words[-2] in _SUPPLIED:
        node, words = node.value, words[:-1]
    own = "checkpoint" if words[-2:] == ["checkpointing", "checkpoint"] else _SUPPLIED.get(words[-1])
    if own is None:
        return False
    if own == "whole_model":
        _note_whole_model(change, node)
    if not imports.swap(node, own):
        change.replace(node, change.support(node, SUPPORT, own))
    return True


def _rewrite(change: CodeChange, node: ast.expr, name: str) -> bool:
    call, words, above = call_of(node), name.split("."), parent(node)
    if name.startswith(f"{_COMM}.") and words[2] in _ALSO_IN_TORCH:
        change.replace(
            node, ".".join([change.package(node, "torch"), "distributed", *words[2:]]), neutral=True
        )
    elif name.startswith("deepspeed.dist.") and words[2] in _ALSO_IN_TORCH:
        return _rewrite(change, node, name.replace(".dist.", ".comm.", 1))
    elif re.search(_ONLY_TUNING, name) and call and isinstance(_whole_chain(call), ast.Expr):
        change.remove(call)
    elif name.endswith("checkpointing.is_configured") and call:
        change.replace(call, str(_configures_checkpointing(change)))
    elif (
        name.endswith("utils.clip_grad_norm_")
        and call
        and len(call.args) < 3
        and "mpu" not in ast.unparse(call)
    ):
        change.replace(node, f"{change.package(node, 'torch')}.nn.utils.clip_grad_norm_")
    elif name.endswith("checkpointing.non_reentrant_checkpoint"):
        recompute = change.symbol(node, "torch.utils.checkpoint.checkpoint")
        change.replace(node, f"{change.symbol(node, 'functools.partial')}({recompute}, use_reentrant=False)")
    elif name.endswith(".TORCH_DISTRIBUTED_DEFAULT_PORT"):
        change.replace(node, "29500")
    elif optimizer := re.fullmatch(r"deepspeed\.runtime\.config\.([A-Z_]+)_OPTIMIZER", name):
        change.replace(node, f'"{optimizer[1].replace("_", "").lower()}"')
    elif name == "deepspeed.__version__":
        release = change.project.source_release or change.project.pinned(module_of(node).path, "deepspeed")
        change.replace(node, f'"{release or ".".join(map(str, LATEST_RELEASE))}"')
    elif _is_annotation(node):
        change.replace(node, "object", neutral=True)
    elif is_scheduler(name):
        return clients.replace_scheduler_class(change, node, name)
    elif len(words) > 2 and words[1] in ("os", "sys", "torch"):  # modules that the package happens to import
        change.replace(node, ".".join([change.package(node, words[1]), *words[2:]]), neutral=True)
    elif name == "deepspeed" and isinstance(node, ast.Name) and _asks_if_installed(node, above):
        change.replace(node, change.support(node, SUPPORT, "initialize"))
    else:
        return False
    return True


def _whole_chain(node: ast.AST) -> ast.AST:
    """What holds `node.a().b`."""
    while getattr(parent(node), "func", None) is node or isinstance(parent(node), ast.Attribute):
        node = parent(node)
    return parent(node)


def _asks_if_installed(node: ast.expr, above: ast.AST) -> bool:
    if isinstance(above, ast.Compare):
        return constant(above.comparators[0]) is None
    return isinstance(above, ast.BoolOp | ast.UnaryOp) or getattr(above, "test", None) is node


def _is_annotation(node: ast.expr) -> bool:
    notes = (getattr(above, field, None) for above in ancestors(node) for field in ("annotation", "returns"))
    return any(note and is_inside(node, note) for note in notes)


def _rewrite_mentions(change: CodeChange, module: Module) -> None:
    """What depends on DeepSpeed without importing it."""
    for call in module.calls.get("HfDeepSpeedConfig", ()):
        _drop_hf_config(change, call)
        _note_whole_model(change, call)
    for node in (each for each in module.nodes if isinstance(each, ast.Constant)):
        above = parent(node)
        if node.value == "DeepSpeedEngine" and isinstance(above, ast.Compare):
            change.replace(node, '"BoosterEngine"')
        elif node.value == "deepspeed" and last_name(getattr(above, "func", above)) == "find_spec":
            change.replace(node, '"colossalai"')
        elif (
            node.value in _LAUNCHER_VARIABLES
            and "env" in ast.unparse(above)
            and isinstance(getattr(above, "ctx", ast.Load()), ast.Load)
        ):
            change.replace(node, f'"{_LAUNCHER_VARIABLES[node.value]}"')


def _drop_hf_config(change: CodeChange, call: ast.Call) -> None:
    """It has Transformers build a model in shards. Scripts hold it in a variable only to keep it alive."""
    statement = statement_of(call)
    is_held = isinstance(statement, ast.Assign) and statement.value is call
    if not is_statement(call) and not (is_held and len(change.project.flow.uses(call)) == 1):
        change.replace(call, "None")
        return
    branch = parent(statement)
    is_its_only_purpose = (
        isinstance(branch, ast.If)
        and all(
            each is statement
            or (
                isinstance(each, ast.Assign)
                and constant(each.value) is None
                and is_held
                and _targets(each) == _targets(statement)
            )
            for each in (*branch.body, *branch.orelse)
        )
        and block_of(branch) != getattr(parent(branch), "orelse", None)
    )
    change.remove(branch if is_its_only_purpose else statement)


def _targets(statement: ast.stmt) -> list[str]:
    return list(map(ast.unparse, getattr(statement, "targets", ())))


def _note_whole_model(change: CodeChange, at: ast.expr) -> None:
    message = "ZeRO-3 built the model in shards; each rank now builds all of it, from other random numbers"
    change.note(at, "whole-model", message, "Check that the host's memory holds it for each rank.", "warning")


def _leave(change: CodeChange, node: ast.expr, name: str) -> bool:
    """False if the reference stays in the code."""
    message, hint = (
        f"{name} has no counterpart under Booster",
        "Take it out of the job and run again, or migrate the job by hand.",
    )
    job = change.anchor if isinstance(change.anchor, ast.AST) else None
    if listed_class(name):
        change.unsupported(node, "optimizer", message, hint)
    elif "save" in name.rpartition(".")[2] and re.search(_OF_THE_ENGINE, name):
        change.block(node, "needs-deepspeed", f"{message}, and a run would stop at its save", hint)
    elif re.search(_OF_THE_ENGINE, name) or is_scheduler(name) or off_by_default(change.project, node, job):
        change.unsupported(node, "needs-deepspeed", message, hint)
    else:
        hint = "Replace it; until then DeepSpeed must stay installed."
        change.todo(node, "still-deepspeed", f"{name} is left as it is", hint)
        return False
    return True
