"""What the support module's objects lack, searched for by name in the job's files."""

from __future__ import annotations

import ast
import re

from cfgx.codemods.colossalai_to_deepspeed.job import BOOST_ARGUMENTS, DDP, ZERO, BoostedProgram
from cfgx.codemods.colossalai_to_deepspeed.reach import is_unreachable
from cfgx.codemods.engine.nodes import arguments, call_of, last_name, module_of
from cfgx.frameworks.optimizers import is_elementwise, is_named_like_whole_tensor_optimizer, optimizer_class

_INSIDES = (
    "pg_mesh", "shard_config", "zero_optim_kwargs", "gemini_config", "ddp_kwargs", "amp_config", "zero_group",
    "extra_dp_group", "ep_group", "moe_dp_group", "chunk_manager", "gemini_manager", "sync_shared_params",
    "sync_dp_grads", "sync_sp_grads", "register_comm_hook", "backward_by_grad", "get_master_to_working_map",
    "get_param_padding_map", "master_to_working_param", "working_to_master_map", "master_to_working_map",
    "_grad_store", "_bucket_store", "pid_to_grad_store", "_working_param_groups", "get_param_grad",
    "_master_param_groups_of_current_rank", "get_partitioned_gradients_by_param_id", "mix_precision_mixin",
    "get_working_grads_by_group_id", "mixed_precision_mixin", "create_group_along_axis",
    "get_coords_along_axis", "destroy_mesh_process_groups",
)  # fmt: skip
_FOR_SAVING = ("checkpoint_io", "get_checkpoint_io", "state_dict_shard")
_ON_OPTIMIZER = ("add_param_group", "loss_scale", "require_grad_sync", "update_master_params")
_ON_PLUGIN = (
    "max_norm", "zero_config", "ddp_config", "scheduler", "schedule", "lora_enabled", "support_lora",
    "control_precision", "control_device", "supported_precisions", "supported_devices", "configure",
    "enable_sequence_parallelism", "enable_flash_attention", "enable_tensor_parallelism",
    "enable_lora", "no_sync",
)  # fmt: skip
"""Other objects have these too, so they count only on something that is named like a plugin."""
_BY_HAND = "Take this use out, run again, and put it back by hand on the object's `.engine`."


def check_limits(job: BoostedProgram) -> None:
    _check_members(job)
    _check_loop(job)
    if set(job.plugins.values()) != {DDP}:
        _check_optimizers(job)
    for member in _attributes(job, "load_optimizer"):
        job.change.old_checkpoints(member, "colossalai", "deepspeed")


def _attributes(job: BoostedProgram, *names: str) -> list[ast.Attribute]:
    found = (node for node in job.named(*names) if isinstance(node, ast.Attribute))
    return [node for node in found if not is_unreachable(job, node)]


def _check_members(job: BoostedProgram) -> None:
    for member in _attributes(job, *_INSIDES, *_FOR_SAVING, *_ON_PLUGIN):
        message = f"the objects on DeepSpeed have nothing like {member.attr}"
        is_anothers = member.attr in _ON_PLUGIN and not last_name(member.value).endswith("plugin")
        if is_anothers or _is_projects_own(job, member):
            continue
        if member.attr in _FOR_SAVING:  # a save comes hours in, so it must not be left to raise
            job.change.block(member, "checkpoint", message, _BY_HAND)
        else:
            job.change.unsupported(member, "booster-member", message, _BY_HAND)
    boosted = {use for call in _boosts(job) for use in job.flow.uses(call, (1,))}
    for member in _attributes(job, *_ON_OPTIMIZER):
        if member.value in boosted:
            message = f"the optimizer on DeepSpeed has nothing like {member.attr}"
            job.change.unsupported(member, "optimizer-member", message, _BY_HAND)


def _is_projects_own(job: BoostedProgram, member: ast.Attribute) -> bool:
    """Whether the job's files give some object this member, and this one is not named like ColossalAI's."""
    if re.search(r"(?i)plugin|booster|optim", last_name(member.value)):
        return False
    return bool(job.mentioning(f".{member.attr} =", f"def {member.attr}(", f"--{member.attr}"))


def _boosts(job: BoostedProgram) -> list[ast.Call]:
    return [call for member in _attributes(job, "boost") if (call := call_of(member))]


def _check_loop(job: BoostedProgram) -> None:
    piped = [each for each in job.named("execute_pipeline") if isinstance(each, ast.Attribute)]
    if piped and not _attributes(job, "backward"):
        message = "only execute_pipeline trains the model, and DeepSpeed's pipeline needs a list of layers"
        job.change.block(piped[0], "pipeline", message, "Rebuild the model as a PipelineModule by hand.")
    zeroings, steps = _attributes(job, "zero_grad"), _attributes(job, "step")
    on_models = all(re.search(r"(?i)model|net", last_name(each.value)) for each in zeroings)
    steps = [each for each in steps if "optim" in last_name(each.value).lower()]
    if steps and on_models and ZERO in job.plugins.values():
        message = "without optimizer.zero_grad(), LowLevelZeroPlugin adds up the gradients of all steps"
        job.change.block(steps[0], "zero-grad", message, "Call it after each step, and run again.")


def _check_optimizers(job: BoostedProgram) -> None:
    given = (arguments(call, BOOST_ARGUMENTS).get("optimizer") for call in _boosts(job))
    made = (node for each in given if each for node, keys in job.flow.origins(each) if not keys)
    for call in (node for node in made if isinstance(node, ast.Call) and module_of(node).path in job.paths):
        names = [name or last_name(call.func) for name in job.flow.names(call.func)]
        unknown = [name for name in names if not is_elementwise(optimizer_class(name).algorithm)]
        if any(is_named_like_whole_tensor_optimizer(name.rpartition(".")[2]) for name in unknown):
            message = "this optimizer needs whole tensors, and ZeRO hands it one flat tensor"
            job.change.unsupported(call, "optimizer", message, "Use Adam, SGD or another elementwise one.")
        elif unknown:
            message = "ZeRO hands the optimizer one flat tensor, and this class is not known"
            hint = "Check that it updates each element by itself, as Adam does."
            job.change.note(call, "optimizer", message, hint, "warning")
