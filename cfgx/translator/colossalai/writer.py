"""Writes a Booster setup module."""

from __future__ import annotations

from cfgx.translator.colossalai import loop_code, plugin_code
from cfgx.translator.colossalai.layout import DDP, GEMINI, BoosterLayout
from cfgx.translator.model_config import write_model_config
from cfgx.translator.output import Layout, Output
from cfgx.translator.pytorch import parts
from cfgx.translator.pytorch.data_code import ALL_MASKS
from cfgx.translator.pytorch.model_code import write_model_code
from cfgx.translator.pytorch.module import WrittenModule
from cfgx.translator.pytorch.train_code import write_train
from cfgx.translator.read import SETUP_MODULE

_SPLIT_MASKS = ("shift_labels", "position_ids")  # Shardformer builds the attention mask itself


def write(output: Output) -> None:
    write_model_config(output)
    layout = BoosterLayout(output)
    module = WrittenModule(output, "colossalai/train_setup")
    parts.write_run(module, layout.world)
    module.gap()
    _write_batch(module, layout)
    module.gap()
    keywords = plugin_code.write_parallel(module, layout) | plugin_code.write_sharding(module, layout)
    adam = _write_adam_offload(module, layout)
    _write_recompute(module)
    module.gap()
    precision = plugin_code.write_precision(module, layout)
    module.gap()
    clipping = _write_clipping(module)
    module.choose(shapes="whole")
    parts.write_optimizer(module, adam)
    module.gap()
    parts.write_scheduler(module)
    plugin_code.write_plugin(module, layout, {} if layout.plugin == DDP else keywords | precision | clipping)
    if layout.plugin == DDP:
        module.fill(loss_scale=plugin_code.arguments(precision))
    write_model_code(module, maps_weights=layout.half and layout.plugin != DDP)
    loop_code.write_functions(module, layout)
    for keys, outcome in layout.moved:
        output.settle(keys, outcome)
    layout.fallback.settle()
    output.layout = Layout(layout.world, layout.data, layout.micro, layout.accumulation)
    write_train(output, module, _SPLIT_MASKS if layout.splits_model else ALL_MASKS)
    output.files[SETUP_MODULE] = module.render()


def _write_batch(module: WrittenModule, layout: BoosterLayout) -> None:
    output = module.output
    module.constant("MICRO_BATCH", layout.micro)
    total = layout.micro * layout.accumulation * layout.data
    product = f"{layout.micro} x {layout.accumulation} x {layout.data} data-parallel"
    module.constant("ACCUMULATION", layout.accumulation, f"global batch {total} = {product}")
    output.exact("batch.micro", "MICRO_BATCH")
    output.exact(("batch.accumulation", "batch.global"), "ACCUMULATION")
    parts.write_ramp(module)


def _write_recompute(module: WrittenModule) -> None:
    output = module.output
    on = output.reading.is_unknown("recompute.mode") or output.plan.recompute.mode != "none"
    plugin_code.switch(module, "RECOMPUTE", "recompute.mode", on)
    if output.plan.recompute.mode is not None:
        parts.settle_recompute(output, "RECOMPUTE")


def _write_adam_offload(module: WrittenModule, layout: BoosterLayout) -> parts.OwnAdam | None:
    """ColossalAI's own Adam, where the plugin demands it or the update runs on the host."""
    output = module.output
    if layout.plugin == GEMINI and output.plan.optimizer.name is None:
        message = f"{GEMINI} accepts only HybridAdam, CPUAdam and FusedAdam"
        output.report("warning", "gemini-optimizer", message, "Return one of them from build_optimizer().")
    if layout.plugin != GEMINI and not layout.offloads_optimizer:
        return None
    keywords = []
    if layout.nvme:
        if "offload.fraction" in output.reading.origins:
            module.setting("NVME_FRACTION", "offload.fraction", "needs the tensornvme package")
        else:
            module.constant("NVME_FRACTION", 1.0, "needs the tensornvme package")
        output.requirements.append("tensornvme")
        keywords.append("nvme_offload_fraction=NVME_FRACTION")
        if "offload.path" in output.reading.origins:
            module.setting("NVME_FOLDER", "offload.path", kind="str")
            keywords.append("nvme_offload_dir=NVME_FOLDER")
        note = "Adam's moments go to NVMe, and the master weights stay in host memory"
        output.equivalent("offload.optimizer", "NVME_FRACTION", note)
    return parts.OwnAdam("HybridAdam", tuple(keywords))


def _write_clipping(module: WrittenModule) -> plugin_code.Keywords:
    output = module.output
    if output.plan.optimizer.clip_norm == 0:
        output.exact("optimizer.clip_norm", "no clipping")
        return {}
    module.setting("CLIP_NORM", "optimizer.clip_norm")
    return {"max_norm": "CLIP_NORM"}
