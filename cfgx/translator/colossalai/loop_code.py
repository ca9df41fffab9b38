"""Chooses the variants of `setup(model)` and `train_step(state, batches)` for a Booster."""

from __future__ import annotations

from cfgx.frameworks import colossalai
from cfgx.models.families import gpt2
from cfgx.translator.colossalai.layout import DDP, GEMINI, MOE, BoosterLayout
from cfgx.translator.pytorch import parts
from cfgx.translator.pytorch.module import WrittenModule


def write_functions(module: WrittenModule, layout: BoosterLayout) -> None:
    output, release = module.output, module.output.release
    dtype = output.plan.precision.dtype
    autocast = dtype if layout.plugin == DDP and dtype in ("fp16", "bf16") else "none"
    module.choose(
        seeded="run.seed" in output.reading.origins,
        hybrid=layout.hybrid,
        piped=layout.pipeline > 1,
        may_overflow=dtype == "fp16",
        autocast=autocast,
        # ZeRO-2 and Gemini reduce every micro-batch, and the fp16 autocast wrapper hides DDP's no_sync.
        skips_sync=layout.accumulates and layout.stage < 2 and autocast != "fp16",
        clips_in_loop=_clipping_in_loop(module, layout),
        launch_takes_config=colossalai.LAUNCH_TAKES_CONFIG.holds_in(release),
        schedule_renamed=colossalai.PIPELINE_SCHEDULE_RENAMED.holds_in(release),
        chunk_manager_accumulates=colossalai.GEMINI_CHUNK_MANAGER_ACCUMULATES.holds_in(release),
    )
    _choose_workarounds(module, layout)
    parts.write_loss_mean(module, piped=layout.pipeline > 1)
    module.define("setup", "train_step")


def _clipping_in_loop(module: WrittenModule, layout: BoosterLayout) -> str:
    """Every plugin but DDP's clips by itself."""
    limit = module.output.plan.optimizer.clip_norm
    if layout.plugin != DDP or limit == 0:
        return "never"
    return "if-set" if limit is None else "always"


def _choose_workarounds(module: WrittenModule, layout: BoosterLayout) -> None:
    output, plan = module.output, module.output.plan
    clips, is_gemini = plan.optimizer.clip_norm != 0, layout.plugin == GEMINI
    is_gpt2 = layout.model_type == "gpt2"
    splits_gpt2 = layout.tensor > 1 and (
        is_gpt2 if layout.model_type else gpt2.FAMILY.may_have(plan.model.activation)
    )
    loses_dropout = layout.uses_own_attention and not is_gpt2 and plan.model.attention_dropout != 0
    parts.choose_corrections(module, layout.model_type, casts=layout.half and layout.plugin != DDP)
    module.choose(
        counts_fused_weights=splits_gpt2 and clips,
        restores_dropout=splits_gpt2 and plan.model.hidden_dropout != 0,
        restores_attention_dropout=loses_dropout,
        recomputes_with_keywords=layout.model_type == "mistral" and layout.pipeline > 1,
        counts_every_expert=layout.plugin == MOE and clips,
        sums_row_biases=layout.sequence,
        clips_on_host=is_gemini and layout.offloads_optimizer and plan.precision.dtype == "bf16" and clips,
        resets_accumulation=is_gemini and layout.accumulates,
    )
    if splits_gpt2 and clips:
        message = (
            "under tensor parallelism ColossalAI under-counts GPT-2's fused QKV weights in the gradient norm"
        )
        output.report(
            "info", "fused-qkv-norm", message, "count_fused_weights() in train_setup.py corrects it."
        )
