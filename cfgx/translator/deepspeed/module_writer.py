"""The setup module that goes with `ds_config.json`."""

from __future__ import annotations

from typing import Any

from cfgx.schemas.key_types import PlanKey
from cfgx.translator.ds_config import support
from cfgx.translator.output import Layout, Output
from cfgx.translator.pytorch import curve_code, parts
from cfgx.translator.pytorch.data_code import ALL_MASKS
from cfgx.translator.pytorch.model_code import stock_config, write_model_code
from cfgx.translator.pytorch.module import WrittenModule
from cfgx.translator.starting_weights import starting_weights

CONFIG_FILE = "ds_config.json"
_RESETS: tuple[PlanKey, ...] = ("data.reset_positions", "data.reset_attention")
_HOST_ADAM = parts.OwnAdam("DeepSpeedCPUAdam")


def write_module(output: Output, config: dict[str, Any], layout: Layout) -> WrittenModule:
    module = WrittenModule(output, "deepspeed/train_setup")
    piped = output.plan.parallel.pipeline != 1
    module.choose(
        piped=piped, seeded=output.plan.run.seed is not None or output.reading.is_unknown("run.seed")
    )
    module.define("CONFIG")
    module.gap()
    parts.write_run(module, layout.world)
    _write_clipping(module, config)
    if piped:
        _write_pipeline(module)
    else:
        _write_recompute(module)
    parts.write_ramp(module)
    module.gap()
    _write_optimizer(module, config)
    _write_scheduler(module, config)
    parts.write_loss_mean(module, piped=False)  # train_step weighs a pipeline's micro-batches too
    is_split_in_16_bits = "tensor_parallel" in config and ("fp16" in config or "bf16" in config)
    write_model_code(module, maps_weights=piped or is_split_in_16_bits)
    _choose_engine_code(module, config)
    # DeepSpeed's own cast leaves the rotary frequencies in fp32.
    parts.choose_corrections(module, stock_config(output).get("model_type", ""), casts=False)
    module.define("start", "batch_sizes", "setup", "train_step", "eval_step", "save_state", "load_state")
    module.choose(
        by_autotp="tensor_parallel" in config,
        may_be_sgd=output.plan.optimizer.name in ("sgd", None),
        checks_shapes="build_model" not in module.names and not piped and "tensor_parallel" not in config,
    )
    module.define("load_converted")
    return module


def _choose_engine_code(module: WrittenModule, config: dict[str, Any]) -> None:
    output, stage = module.output, config["zero_optimization"]["stage"]
    model = stock_config(output)
    # In these classes every new matrix is normal, with one deviation, unless it has a row for padding.
    is_plain = _is_known_class(output) and model.get("pad_token_id") is None
    is_new = is_plain and starting_weights(output.reading) is None
    resets = any(output.plan.get(key) or output.reading.is_unknown(key) for key in _RESETS)
    autocasts_to = config.get("torch_autocast", {}).get("dtype")
    module.choose(
        sharded=stage == 3,
        splits_tensors=output.plan.parallel.tensor != 1,
        splits_lazily="tensor_parallel" in config and stage < 3 and is_new,
        packed=output.plan.parallel.pipeline != 1 and _is_known_class(output) and resets,
        measures_norm=stage == 0 and "fp16" not in config and "bf16" not in config,
        scales_by_torch=stage == 0 and autocasts_to == "float16",
    )
    if stage == 3:
        output.requirements += ["transformers", "accelerate"]


def honoured_masks(output: Output) -> tuple[str, ...]:
    """The user's own pipeline layers are given the token ids alone."""
    return ALL_MASKS if output.plan.parallel.pipeline == 1 or _is_known_class(output) else ("shift_labels",)


def _is_known_class(output: Output) -> bool:
    return stock_config(output).get("model_type") in support.FAMILIES


def _write_clipping(module: WrittenModule, config: dict[str, Any]) -> None:
    is_left_open = "gradient_clipping" not in config
    module.choose(sets_clipping=is_left_open)
    if is_left_open:
        module.setting("CLIP_NORM", "optimizer.clip_norm", "0 is off")


def _write_recompute(module: WrittenModule) -> None:
    recomputes = parts.settle_recompute(module.output, "RECOMPUTE")
    module.choose(recomputes=recomputes)
    if recomputes:
        module.constant("RECOMPUTE", True)


def _write_pipeline(module: WrittenModule) -> None:
    parallel = module.output.plan.parallel
    module.constant("PIPELINE_PARALLEL", parallel.pipeline)
    parts.settle_recompute(module.output, "pipeline.activation_checkpoint_interval")
    cuts_model = _is_known_class(module.output)
    if not cuts_model:
        note = "a DeepSpeed pipeline takes the model as a sequence of layers"
        module.output.force("model layers", "nn.Sequential", "manual", note, "setup(model)")
    module.choose(cuts_model=cuts_model)
    if parallel.tensor != 1:
        module.constant("TENSOR_PARALLEL", parallel.tensor)


def _write_optimizer(module: WrittenModule, config: dict[str, Any]) -> None:
    zero = config["zero_optimization"]
    module.choose(
        builds_optimizer="optimizer" not in config, shapes="ds_shape" if zero["stage"] == 3 else "whole"
    )
    if "optimizer" in config:
        parts.write_groups(module)
    else:
        parts.write_optimizer(module, _HOST_ADAM if "offload_optimizer" in zero else None)


def _write_scheduler(module: WrittenModule, config: dict[str, Any]) -> None:
    output, schedule = module.output, module.output.plan.schedule
    module.choose(builds_scheduler=False, has_scheduler="scheduler" in config)
    if "scheduler" in config:
        return
    if (schedule.warmup, schedule.decay) == ("none", "constant"):
        output.exact("schedule", "no scheduler")
        return
    if "optimizer" in config and curve_code.is_writable(module):
        module.define(curve_code.PEAK)
    module.choose(builds_scheduler=True, has_scheduler=True)
    parts.write_scheduler(module)
