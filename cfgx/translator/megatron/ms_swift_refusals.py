"""What ms-swift's `megatron` command refuses at start-up."""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.translator.front_end import Refusal
from cfgx.translator.ms_swift.arguments import MsSwift
from cfgx.translator.ms_swift.refusals import Known, rollout_refusals, rollout_size, run_checks


def refusals(front: MsSwift) -> Iterator[Refusal]:
    checks = (_recompute, _grouping, _stages, _saving, _overlap, _fsdp, _muon, _groups)
    return run_checks(Known(front, front.value), *checks)


def _recompute(job: Known) -> Iterator[Refusal]:
    if job["recompute_granularity"] == "selective" and job["recompute_method"]:
        message = "--recompute_method is set while --recompute_granularity is selective"
        yield job.refuse(message, "Add --recompute_granularity full, or remove it.", "recompute_method")


def _grouping(job: Known) -> Iterator[Refusal]:
    if job["group_by_length"] and (job["padding_free"] or job["packing"]):
        message = "--group_by_length is on together with --padding_free"
        yield job.refuse(message, "Remove --group_by_length.", "group_by_length", since="4.2")


def _stages(job: Known) -> Iterator[Refusal]:
    stages = job.planned("parallel.pipeline")
    for name in ("decoder_first_pipeline_num_layers", "decoder_last_pipeline_num_layers"):
        if stages == 1 and job[name] is not None:
            hint = "Remove it, or raise --pipeline_model_parallel_size."
            yield job.refuse(f"--{name} is set without a pipeline", hint, name)
    if stages > 1 and 0 < job.number("freeze_parameters_ratio") < 1:
        hint = "Name the parameters with --freeze_parameters."
        yield job.refuse("--freeze_parameters_ratio is set with a pipeline", hint, "freeze_parameters_ratio")


def _saving(job: Known) -> Iterator[Refusal]:
    if job.number("save_total_limit") < 2:
        yield job.refuse("--save_total_limit is below 2", "Set it to at least 2.", "save_total_limit")
    elif job["async_save"]:
        yield job.refuse("--async_save is on with --save_total_limit", "Remove one of them.", "async_save")


def _overlap(job: Known) -> Iterator[Refusal]:
    if job["tp_comm_overlap"] and not job.planned("parallel.sequence"):
        hint = "Add --sequence_parallel true with a tensor size above 1, or remove --tp_comm_overlap."
        yield job.refuse("--tp_comm_overlap is on without sequence parallelism", hint, "tp_comm_overlap")


def _fsdp(job: Known) -> Iterator[Refusal]:
    connections = job.front.variable("CUDA_DEVICE_MAX_CONNECTIONS")
    if job["use_megatron_fsdp"] and connections in (None, "1"):
        message = "--use_megatron_fsdp is on while CUDA_DEVICE_MAX_CONNECTIONS is 1 or not set"
        refusal = job.refuse(message, "Set CUDA_DEVICE_MAX_CONNECTIONS=32.", "use_megatron_fsdp")
        yield refusal if connections else refusal._replace(severity="warning")  # the cluster may set it


def _muon(job: Known) -> Iterator[Refusal]:
    for name in ("overlap_grad_reduce", "overlap_param_gather"):
        if job["optimizer"] == "muon" and job[name]:
            yield job.refuse(f"--{name} is on with --optimizer muon", "Use --optimizer dist_muon.", name)


def _groups(job: Known) -> Iterator[Refusal]:
    if job["rlhf_type"] != "grpo":
        return
    batch, group = job.planned("batch.global"), job.number("num_generations")
    size = rollout_size(job, batch, 1)
    if found := list(rollout_refusals(job, size, batch)):
        yield from found
    elif group > 0 and size // group % (unit := job.planned("parallel.data") * job.planned("batch.micro")):
        message = (
            f"a rollout has {size // group} prompts, not a multiple of micro batch x data-parallel size = "
            f"{unit}"
        )
        hint = f"Give a global batch size that is a multiple of {unit * group}."
        yield job.refuse(message, hint, "generation_batch_size", "global_batch_size", since="3.12.6")
