"""Chooses the variants of `setup` and `train_step` for the legacy engine."""

from __future__ import annotations

from cfgx.frameworks import colossalai
from cfgx.translator.gpc.modules import ConfigModule
from cfgx.translator.gpc.sections import shards_parameters, takes_stock_model, zero_dtype
from cfgx.translator.output import Layout
from cfgx.translator.pytorch import parts
from cfgx.translator.pytorch.lazy_code import choose_lazy_building
from cfgx.translator.pytorch.model_code import stock_config, write_model_code


def write_functions(config: ConfigModule, layout: Layout, kind: str) -> None:
    module, output, plan = config.builders, config.output, config.output.plan
    piped, sharded = plan.parallel.pipeline != 1, kind == "zero"
    recomputes = "RECOMPUTE" in config.names
    module.choose(
        seeded="run.seed" in output.reading.origins,
        is_stock=takes_stock_model(output),
        sharded=sharded,
        shards_in_bf16=zero_dtype(config) == "bf16",
        attaches_shapes=plan.optimizer.no_decay == "vectors" and plan.optimizer.weight_decay != 0,
        splits_tensors=plan.parallel.tensor != 1,
        piped=piped,
        may_tie=plan.model.tied is not False,
        recomputes=recomputes,
        accumulates=layout.accumulation > 1,
        has_own_layers=plan.parallel.tensor != 1 and not takes_stock_model(output),
        may_overflow=kind == "NAIVE" or (sharded and zero_dtype(config) == "fp16"),
        norm_source=_norm_source(config, kind),
        counts_as_shards=sharded and not shards_parameters(plan),
        has_accelerator=colossalai.HAS_ACCELERATOR.holds_in(output.release),
    )
    parts.write_loss_mean(module, piped=piped)
    parts.choose_corrections(module, stock_config(output).get("model_type", ""), casts=kind != "fp32")
    if takes_stock_model(output):
        write_model_code(module, maps_weights=kind != "fp32")
    splits = sharded or piped or plan.parallel.tensor != 1
    choose_lazy_building(module, splits=splits and takes_stock_model(output))
    module.define("start", "batch_sizes")
    if piped and recomputes:
        module.define("Recomputed")
    module.define("setup", "train_step", "eval_step", "save_state", "load_state")


def _norm_source(config: ConfigModule, kind: str) -> str:
    """Where the gradient norm comes from: the hook that clips in the engine's place, or its own step."""
    output = config.output
    if kind == "NAIVE" and output.plan.optimizer.clip_norm != 0:
        return "step"
    return "hook" if colossalai.ENGINE_CLIPS_WRONGLY.holds_in(output.release) else "none"
