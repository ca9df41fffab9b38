"""The keys of `ds_config.json`."""

from __future__ import annotations

import math
from typing import Any

from cfgx.base.values import Unknown
from cfgx.codegen.literals import whole
from cfgx.frameworks.deepspeed import HAS_TORCH_AUTOCAST
from cfgx.frameworks.optimizers import is_elementwise
from cfgx.schemas.key_types import PlanKey
from cfgx.schemas.keys import schema
from cfgx.schemas.plan_keys import weight
from cfgx.translator.ds_config.meaning import (
    ACCUMULATION,
    CLIPPING,
    LOSS_SCALE_KEYS,
    MICRO,
    OFFLOADS,
    STAGE,
    TOTAL,
    ZERO,
)
from cfgx.translator.ds_config.section_writer import nearest_section, optimizer_section, scheduler_section
from cfgx.translator.ds_config.support import add_leaves
from cfgx.translator.launch.words import path_for_config
from cfgx.translator.layout import refit
from cfgx.translator.ledger import plain
from cfgx.translator.output import Layout, Output
from cfgx.translator.pytorch.model_code import stock_config

_HALF_MASTERS = {dtype: f"{dtype}_master_weights_and_grads" for dtype in ("fp16", "bf16")}
# The order of the written section.
_SCALE_KEYS: tuple[PlanKey, ...] = ("precision.scale_window", "precision.hysteresis", "precision.min_scale")


def write_config(output: Output, why_refitted: str) -> tuple[dict[str, Any], Layout]:
    config: dict[str, Any] = {}
    layout = _batch(output, config, why_refitted)
    if output.plan.optimizer.clip_norm is not None:
        config[CLIPPING] = output.plan.optimizer.clip_norm
        output.exact("optimizer.clip_norm", CLIPPING)
    stage = write_memory(
        output, config, piped=output.plan.parallel.pipeline != 1, autocasts=_autocasts(output)
    )
    _parallel(output, config)
    if optimizer := optimizer_section(output):
        config["optimizer"] = optimizer
        if scheduler := scheduler_section(output):
            config["scheduler"] = scheduler
    if output.native and "scheduler" not in config and (scheduler := nearest_section(output)):
        config["scheduler"] = scheduler
    if stage and output.plan.optimizer.name not in ("adam", "adagrad", "lion"):
        config["zero_allow_untested_optimizer"] = True
    if "offload_optimizer" in config[ZERO] and not optimizer:
        config["zero_force_ds_cpu_optimizer"] = False
    carry_own_keys(output, config)
    return config, layout


def write_memory(output: Output, config: dict[str, Any], *, piped: bool, autocasts: bool) -> int:
    """Add the precision and ZeRO sections, and return the stage."""
    stage = _stage(output, piped, autocasts)
    _precision(output, config, stage, autocasts)
    config[ZERO] = {"stage": stage, **_offload(output, stage)}
    add_leaves(output, config[ZERO], stock_config(output))
    return stage


def _batch(output: Output, config: dict[str, Any], why_refitted: str) -> Layout:
    parallel = output.plan.parallel
    output.exact("batch.micro", MICRO)
    output.exact("batch.accumulation", ACCUMULATION)
    output.exact(("parallel.world", "parallel.data"), "WORLD_SIZE")
    model_ranks = (parallel.tensor or 1) * (parallel.pipeline or 1)
    layout = refit(output, model_ranks, why_refitted)
    # With model parallelism, what DeepSpeed counts as train_batch_size depends on how the model is split.
    if model_ranks == 1:
        config[TOTAL] = output.plan.batch.global_
    output.exact("batch.global", TOTAL if model_ranks == 1 else ACCUMULATION)
    config[MICRO] = layout.micro
    config[ACCUMULATION] = layout.accumulation
    return layout


def _stage(output: Output, piped: bool, autocasts: bool) -> int:
    plan = output.plan
    stage = plan.sharding.stage or 0
    half = plan.precision.dtype != "fp32" and not autocasts
    output.exact("sharding.stage", STAGE)
    if piped and stage > 1:
        why = "a DeepSpeed pipeline allows stage 1 at most, so each rank holds all of its stage's gradients"
    elif stage == 0 and plan.offload.optimizer != "none":
        why = "offload needs ZeRO, so stage 1 is used"
    elif stage == 0 and half:
        why = (
            "16-bit training at stage 0 is defective in DeepSpeed, so stage 1 is used; this does not "
            "change training"
        )
    elif stage == 0 and piped and plan.optimizer.clip_norm != 0:
        why = (
            "a pipeline at stage 0 clips by its first stage's norm alone, so stage 1 is used; this does not "
            "change training"
        )
    else:
        return stage
    name = plan.optimizer.name
    if stage == 0 and name is not None and not is_elementwise(name):
        return _stage_for_whole_tensors(output, name)
    if stage == 0 and name is None:
        why += ", given an optimizer that updates each element by itself, as Adam does and LAMB does not"
    output.manual("sharding.stage", STAGE, why)
    return 1


def _stage_for_whole_tensors(output: Output, name: str) -> int:
    """ZeRO hands the optimizer flat partitions, which changes an update that looks at a whole tensor."""
    note = f"ZeRO would hand {name} flat partitions instead of whole tensors"
    if output.plan.offload.optimizer != "none":
        output.changed("sharding.stage", STAGE, f"offload needs stage 1, and {note}")
        return 1
    message = (
        f"ZeRO stage 0 is kept, since {note}; at that stage, 16-bit training and gradient clipping in a "
        "pipeline are defective"
    )
    output.report("warning", "stage-0-defect", message, "Check the result with `cfgx verify`.")
    return 0


def _autocasts(output: Output) -> bool:
    return output.plan.precision.weights == "autocast" and HAS_TORCH_AUTOCAST.holds_in(output.release)


def _precision(output: Output, config: dict[str, Any], stage: int, autocasts: bool) -> None:
    precision = output.plan.precision
    if precision.dtype == "fp32":
        output.exact("precision.dtype", "no fp16 or bf16 section")
        return
    if autocasts:
        config["torch_autocast"] = {
            "enabled": True,
            "dtype": "bfloat16" if precision.dtype == "bf16" else "float16",
        }
        output.exact(("precision.dtype", "precision.weights", "precision.gradients"), "torch_autocast")
        return
    section = config[precision.dtype or ""] = {"enabled": True}
    output.exact("precision.dtype", f"{precision.dtype}.enabled")
    if precision.weights == "master":
        output.exact("precision.weights", f"{precision.dtype}.enabled")
    elif half_masters := _own_half_masters(output):
        section[half_masters] = True
        output.exact("precision.weights", f"{precision.dtype}.{half_masters}")
    else:
        output.equivalent(
            "precision.weights",
            None,
            "the output trains a 16-bit model with fp32 master weights, so rounding differs",
        )
    if precision.gradients == "fp32" and precision.dtype == "bf16" and stage:
        config["data_types"] = {"grad_accum_dtype": "fp32"}
        output.exact("precision.gradients", "data_types.grad_accum_dtype")
    elif precision.gradients == "half":
        output.exact("precision.gradients", f"{precision.dtype}.enabled")
    if precision.dtype == "fp16":
        section.update(_loss_scale(output))


def _own_half_masters(output: Output) -> str | None:
    """The switch for 16-bit master weights, whose conditions only a job that used it is known to meet."""
    name = _HALF_MASTERS[output.plan.precision.dtype or ""]
    used = any(setting.name.endswith(name) and setting.value is True for setting in output.reading.settings)
    return name if used else None


def _loss_scale(output: Output) -> dict[str, Any]:
    precision = output.plan.precision
    output.exact("precision.dynamic_scale", "fp16.loss_scale")
    if precision.loss_scale is None:
        return {"loss_scale": 0}
    if precision.dynamic_scale is False:
        output.exact("precision.loss_scale", "fp16.loss_scale")
        return {"loss_scale": whole(precision.loss_scale)}
    power = max(0, round(math.log2(precision.loss_scale)))
    keys = {"loss_scale": 0, "initial_scale_power": power}
    output.exact("precision.loss_scale", "fp16.initial_scale_power")
    if 2**power != precision.loss_scale:
        output.equivalent(
            "precision.loss_scale",
            "fp16.initial_scale_power",
            f"the initial loss scale is rounded to 2^{power}",
        )
    for key in _SCALE_KEYS:
        name, value = LOSS_SCALE_KEYS[key], output.plan.get(key)
        if value is not None:
            keys[name] = max(1, round(value)) if key == "precision.min_scale" else value
            if keys[name] == value:
                output.exact(key, f"fp16.{name}")
            else:
                output.equivalent(
                    key,
                    f"fp16.{name}",
                    f"DeepSpeed takes whole numbers, so it is {keys[name]}",
                )
    return keys


def _offload(output: Output, stage: int) -> dict[str, Any]:
    offload, sections = output.plan.offload, {}
    for each in OFFLOADS:
        key, target, device = each.key, each.path, output.plan.get(each.key)
        if device == "none":
            continue
        if key == "offload.parameters" and stage != 3:
            output.manual(
                "offload.parameters",
                None,
                "DeepSpeed offloads parameters only at stage 3, so they stay on the GPU",
            )
            continue
        output.exact(key, f"{target}.device")
        if device == "nvme" and stage != 3:
            device = "cpu"
            output.manual(key, f"{target}.device", "NVMe offload needs stage 3, so host memory is used")
        section: dict[str, Any] = {"device": device, "pin_memory": True}
        if device == "nvme" and offload.path is not None:
            section["nvme_path"] = offload.path
            output.exact("offload.path", f"{target}.nvme_path")
        if key == "offload.optimizer" and offload.fraction is not None:
            if offload.fraction == 1 or stage == 3:
                section["ratio"] = offload.fraction
                output.exact("offload.fraction", f"{target}.ratio")
            else:
                output.manual(
                    "offload.fraction",
                    None,
                    "partial offload needs stage 3, so all of the state is offloaded",
                )
        sections[each.name] = section
    return sections


def _parallel(output: Output, config: dict[str, Any]) -> None:
    parallel, recompute = output.plan.parallel, output.plan.recompute.mode
    if parallel.pipeline != 1:
        output.exact("parallel.pipeline", "PIPELINE_PARALLEL")
        if parallel.tensor != 1:
            config["pipeline"] = {"pipe_partitioned": False, "grad_partitioned": False}
            note = (
                "inside a pipeline the layers must split themselves over these ranks; plain layers are "
                "only replicated"
            )
            output.manual("parallel.tensor", "TENSOR_PARALLEL", note)
        if recompute in ("full", "selective"):
            # Re-entrant recompute leaves a first layer with integer inputs untrained.
            config.setdefault("pipeline", {}).update(activation_checkpoint_interval=1, use_reentrant=False)
    elif parallel.tensor != 1:
        config["tensor_parallel"] = {"autotp_size": parallel.tensor}
        output.equivalent(
            "parallel.tensor",
            "tensor_parallel.autotp_size",
            "AutoTP splits the layers in its own way; speed and memory differ",
        )
    if parallel.expert != 1:
        output.manual(
            "parallel.expert", None, "give it as ep_size to the model's deepspeed.moe.layer.MoE layers"
        )


def carry_own_keys(output: Output, config: dict[str, Any]) -> None:
    """Write through the source's own DeepSpeed keys that the Plan has no place for, or that only report."""
    table = schema("deepspeed")
    for setting in output.reading.settings:
        is_unplanned = not setting.keys and setting.role not in ("inert", "unknown", None)
        only_reports = bool(setting.keys) and all(weight(key) == "reporting" for key in setting.keys)
        if setting.schema != "deepspeed" or not (is_unplanned or only_reports):
            continue
        key = table.get(setting.schema_key)
        if key is None or not key.exists_in(output.release) or isinstance(setting.value, Unknown):
            continue
        if key.name == "bf16.bf16_optimizer_states" and not config.get("bf16", {}).get(_HALF_MASTERS["bf16"]):
            continue  # DeepSpeed refuses it beside fp32 master weights
        is_parameter = key.name.startswith(("optimizer.params.", "scheduler.params."))
        path = setting.name if is_parameter or "free-form" in key.marks else key.name
        *sections, name = path.split(".")
        # The Plan decides whether these sections exist.
        decided = {
            "optimizer",
            "scheduler",
            "fp16",
            "bf16",
            "offload_optimizer",
            "offload_param",
            "tensor_parallel",
        }
        node = config
        for section in sections:
            if section in decided and section not in node:
                break
            node = node.setdefault(section, {})
        else:
            node[name] = path_for_config(output, setting) or plain(setting.value)
            output.carry(setting, path)
