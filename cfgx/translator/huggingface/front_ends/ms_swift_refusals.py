"""What `swift sft`, `swift pt` and `swift rlhf` refuse at start-up."""

from __future__ import annotations

import re
from collections.abc import Iterator
from difflib import get_close_matches
from typing import TYPE_CHECKING, Any

from cfgx.translator.front_end import Refusal
from cfgx.translator.huggingface.arguments import key_of
from cfgx.translator.ms_swift.refusals import Known, rollout_refusals, rollout_size, run_checks

if TYPE_CHECKING:
    from cfgx.translator.huggingface.front_ends.ms_swift import Swift

_METHODS_WITH = {
    "padding_free": ("grpo", "dpo", "kto", "gkd"),
    "packing": ("grpo", "dpo", "kto", "gkd"),
    "sequence_parallel_size": ("grpo", "dpo"),
}


def refusals(front: Swift) -> Iterator[Refusal]:
    def value(name: str) -> Any:
        return front.args.value(name) if key_of(name) else front.value(name)

    checks = (_precision, _attention, _warmup, _devices, _preset, _fsdp, _method, _reference, _vllm, _groups)
    return run_checks(Known(front, value), *checks)


def _precision(job: Known) -> Iterator[Refusal]:
    stated = [name for name in ("fp16", "bf16") if job.front.stated(name)]
    if job["fp16"] and job["bf16"] and len(stated) == 1:  # the Trainer's own rule has the case of two
        wanted, other = ("float16", "bf16") if stated == ["fp16"] else ("bfloat16", "fp16")
        message = f"--{stated[0]} is on while the dtype {job.front.model_dtype()} turns on {other}"
        yield job.refuse(message, f"Give --torch_dtype {wanted}.", *stated, since="3.3.1")


def _attention(job: Known) -> Iterator[Refusal]:
    name = "packing" if job["packing"] else "padding_free"
    if job[name] and "flash" not in str(job["attn_impl"]):
        since = "3.4.1" if job.front.former_release else ""
        yield job.refuse(
            f"--{name} is on without flash attention", "Add --attn_impl flash_attn.", name, since=since
        )


def _warmup(job: Known) -> Iterator[Refusal]:
    if job["warmup_ratio"] and job["warmup_steps"] and not job.front.former_release:
        message = "--warmup_ratio and --warmup_steps are both set"
        yield job.refuse(message, "Remove one of them.", "warmup_ratio", since="4.5")


def _devices(job: Known) -> Iterator[Refusal]:
    """With fewer ranks than GPUs, it spreads the model's layers over each rank's GPUs."""
    front = job.front
    visible = front.variable("CUDA_VISIBLE_DEVICES")
    if not isinstance(visible, str) or front.variable("SWIFT_SINGLE_DEVICE_MODE") or job["use_ray"]:
        return
    gpus, ranks = len(re.findall(r"[^,\s]+", visible)), job.planned("parallel.ranks_per_node")
    counted = f"CUDA_VISIBLE_DEVICES has {gpus} GPUs for {ranks} rank{'s' * (ranks > 1)}"
    hint = f"Set NPROC_PER_NODE={gpus}, or list {ranks} in CUDA_VISIBLE_DEVICES."
    if gpus % ranks:
        yield job.refuse(f"{counted}, so they cannot be divided evenly", hint)
    elif gpus > ranks:
        for name in ("deepspeed", "use_liger_kernel", *(() if front.former_release else ("fsdp",))):
            if job[name]:
                yield job.refuse(f"{counted}, so --{name} would run with a device map", hint, name)


def _preset(job: Known) -> Iterator[Refusal]:
    name, presets = job["deepspeed"], job.front.table.presets["deepspeed"]
    if job.front.hidden is not None:  # the oldest releases have other presets
        return
    if isinstance(name, str) and name not in presets and re.fullmatch(r"(?:default-)?(?i:zero)[\w-]*", name):
        meant = get_close_matches(name.lower(), presets, n=1, cutoff=0)[0]
        message = f"--deepspeed {name} names neither a preset nor a JSON file"
        yield job.refuse(message, f"Did you mean {meant}?", "deepspeed")


def _fsdp(job: Known) -> Iterator[Refusal]:
    config = job["fsdp_config"]
    if not job["fsdp"] or not isinstance(config, dict):
        return
    if job["deepspeed"]:
        yield job.refuse("--fsdp and --deepspeed are both set", "Remove one of them.", "fsdp")
    elif job["save_only_model"] and "SHARDED" in str(config.get("state_dict_type", "SHARDED")).upper():
        hint = "Remove --save_only_model, or give --fsdp a file whose state_dict_type is FULL_STATE_DICT."
        yield job.refuse("--save_only_model is on with a sharded FSDP checkpoint", hint, "save_only_model")


def _method(job: Known) -> Iterator[Refusal]:
    method = job["rlhf_type"]
    for name, methods in _METHODS_WITH.items():
        if method not in (None, *methods) and job[name] != job.front.defaults[name]:
            message = f"--{name} is set for --rlhf_type {method}"
            yield job.refuse(message, f"Remove it. It works with {', '.join(methods)}.", name, since="3.12.6")


def _reference(job: Known) -> Iterator[Refusal]:
    method = job["rlhf_type"]
    has_one = method in ("dpo", "kto", "ppo", "grpo") and job["tuner_type"] == "full"
    if method and job["ref_model"] and not has_one and not (method == "grpo" and job["beta"] == 0):
        message = f"--ref_model is set for {method} with the tuner {job['tuner_type']}"
        yield job.refuse(message, "Remove --ref_model, since this job needs none.", "ref_model")


def _vllm(job: Known) -> Iterator[Refusal]:
    if job["rlhf_type"] not in ("grpo", "gkd") or job.front.former_release:
        return
    if job["use_vllm"] and not job["vllm_mode"]:
        hint = "Add --vllm_mode colocate, or --vllm_mode server."
        yield job.refuse("--use_vllm is on without --vllm_mode", hint, "use_vllm", since="3.12.6")
    elif job["vllm_mode"] and not job["use_vllm"]:
        yield job.refuse(
            "--vllm_mode is set without --use_vllm", "Add --use_vllm true.", "vllm_mode", since="3.12.6"
        )


def _groups(job: Known) -> Iterator[Refusal]:
    if job["rlhf_type"] != "grpo":
        return
    group, world = job.number("num_generations"), job.planned("parallel.world")
    if group == 1 and not job["teacher_model"] and not job["teacher_model_server"]:
        yield job.refuse("GRPO has --num_generations 1", "Set it to at least 2.", "num_generations")
    unit = job.planned("batch.micro") * world
    found = list(rollout_refusals(job, rollout_size(job, unit, job.planned("batch.accumulation")), unit))
    evaluates = job["val_dataset"] or job["split_dataset_ratio"]
    if evaluates and group > 1 and (job["eval_strategy"] or job["save_strategy"]) != "no":
        size = job.number("per_device_eval_batch_size") * world
        group = job.number("num_generations_eval") if job["num_generations_eval"] else group
        if size % group:
            message = f"an evaluation batch of {size} completions is not a multiple of {group} generations"
            hint = f"Give --per_device_eval_batch_size {group}."
            found.append(job.refuse(message, hint, "per_device_eval_batch_size", "num_generations"))
    # Earlier releases count their rollouts in other ways.
    yield from (each._replace(severity="warning") if job.front.former_release else each for each in found)
