"""Chooses the variants of `setup(model)` and `train_step(state, batches)` for a Booster."""

from __future__ import annotations

from cfgx.frameworks import colossalai
from cfgx.models.families import gpt2
from cfgx.translator.colossalai import policies
from cfgx.translator.colossalai.layout import DDP, GEMINI, MOE, BoosterLayout
from cfgx.translator.pytorch import parts
from cfgx.translator.pytorch.lazy_code import choose_lazy_building
from cfgx.translator.pytorch.module import WrittenModule


def write_functions(module: WrittenModule, layout: BoosterLayout) -> None:
    output, release = module.output, module.output.release
    dtype = output.plan.precision.dtype
    autocast = dtype if layout.plugin == DDP and dtype in ("fp16", "bf16") else "none"
    module.choose(
        seeded="run.seed" in output.reading.origins,
        hybrid=layout.hybrid,
        piped=layout.pipeline > 1,
        pads_pipeline=layout.pads_pipeline,
        may_overflow=dtype == "fp16",
        may_scale=dtype == "fp16" or (dtype is None and layout.plugin != DDP),
        reports_norm=colossalai.OPTIMIZER_REPORTS_NORM.holds_in(release),
        autocast=autocast,
        # ZeRO-2 and Gemini reduce every micro-batch, and the fp16 autocast wrapper hides DDP's no_sync.
        skips_sync=layout.accumulates and layout.stage < 2 and autocast != "fp16",
        clips_in_loop=_clipping_in_loop(module, layout),
        launch_takes_config=colossalai.LAUNCH_TAKES_CONFIG.holds_in(release),
        schedule_renamed=colossalai.PIPELINE_SCHEDULE_RENAMED.holds_in(release),
        chunk_manager_accumulates=colossalai.GEMINI_CHUNK_MANAGER_ACCUMULATES.holds_in(release),
    )
    choose_lazy_building(module, splits=layout.splits_model or layout.plugin == GEMINI)
    _choose_workarounds(module, layout)
    _choose_loss(module, layout)
    _choose_checkpoints(module, layout)
    parts.write_loss_mean(module, piped=False)  # its pipeline weighs each micro-batch too
    splits = {"TENSOR_PARALLEL", "PIPELINE_PARALLEL", "CONTEXT_PARALLEL"} & module.names
    module.fill(data_size=" // ".join(["WORLD_SIZE", *sorted(splits)]))
    module.define("start", "batch_sizes", "setup", "train_step", "eval_step")
    module.define("save_state", "load_state", "load_converted")


def _choose_checkpoints(module: WrittenModule, layout: BoosterLayout) -> None:
    module.choose(
        masters=_masters(layout),
        has_stale_chunks=layout.plugin == GEMINI and layout.offloads_optimizer,
        uses_nvme=layout.nvme,
        splits_experts_twice=layout.tensor > 1 and layout.expert > 1,
        splits_tensors=layout.tensor > 1,
        shards_optimizer=layout.stage > 0,
        has_other_shard_groups=layout.context * layout.expert > 1,
        may_be_gpt2=layout.model_type in ("", "gpt2"),
        counts_in_python=layout.plugin == GEMINI or layout.offloads_optimizer,
    )


def _masters(layout: BoosterLayout) -> str:
    """How the plugin keeps its fp32 weights, beside a 16-bit model."""
    if layout.plugin == GEMINI:
        return "chunked"
    if layout.plugin == DDP or not layout.half:
        return "none"
    return "sharded" if layout.stage else "replicated"


def _choose_loss(module: WrittenModule, layout: BoosterLayout) -> None:
    module.choose(
        shifts_labels=layout.splits_model and module.output.plan.objective.kind == "next-token",
        context_mode=layout.context_mode if layout.context > 1 else "none",
        splits_vocabulary=layout.tensor > 1,
        widens_logits=layout.half and layout.tensor == 1,
    )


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
    may_swap_dropout = splits_gpt2 or (layout.tensor > 1 and layout.model_type not in policies.GAPS)
    loses_dropout = layout.uses_own_attention and not is_gpt2 and plan.model.attention_dropout != 0
    parts.choose_corrections(module, layout.model_type, casts=layout.half and layout.plugin != DDP)
    module.choose(
        counts_fused_weights=splits_gpt2,
        pads_vocabulary=layout.pads_vocabulary,
        restores_dropout=may_swap_dropout and plan.model.hidden_dropout != 0,
        restores_attention_dropout=loses_dropout,
        recomputes_with_keywords=layout.model_type == "mistral" and layout.pipeline > 1,
        counts_every_expert=layout.plugin == MOE,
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
