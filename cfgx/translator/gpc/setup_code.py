"""Chooses the variants of `setup` and `train_step` for the legacy engine."""

from __future__ import annotations

from cfgx.frameworks import colossalai
from cfgx.translator.gpc.modules import ConfigModule
from cfgx.translator.gpc.sections import takes_stock_model, zero_dtype
from cfgx.translator.output import Layout
from cfgx.translator.pytorch import parts
from cfgx.translator.pytorch.model_code import stock_config, write_model_code


def write_functions(config: ConfigModule, layout: Layout, kind: str, *, clips: bool) -> None:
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
        clips=clips,
        counts_as_shards=sharded and plan.sharding.stage != 3,
        has_accelerator=colossalai.HAS_ACCELERATOR.holds_in(output.release),
    )
    parts.write_loss_mean(module, piped=piped)
    parts.choose_corrections(module, stock_config(output).get("model_type", ""), casts=kind != "fp32")
    if takes_stock_model(output):
        write_model_code(module)
    module.define("launch")
    if piped and recomputes:
        module.define("Recomputed")
    if piped:
        module.define("loss_fn")
    module.define("setup", "train_step")
