"""Writes a Booster setup module."""

from __future__ import annotations

from cfgx.translator.colossalai import loop_code, plugin_code
from cfgx.translator.colossalai.layout import DDP, GEMINI, MOE, Layout
from cfgx.translator.model_config import write_model_config
from cfgx.translator.output import Output
from cfgx.translator.pytorch import parts
from cfgx.translator.pytorch.module import Module

_DOCSTRING = """Training setup for ColossalAI's Booster. Start it with torchrun.

Call `state = setup(model)` once, then `train_step(state, batches)` for each optimizer step.
`batches` yields dicts of MICRO_BATCH samples: shard `state.data_rank` of `state.data_size`.
"""


def write(output: Output) -> None:
    layout = Layout(output)
    module = Module(output, _DOCSTRING)
    _write_run(module, layout)
    module.gap()
    _write_batch(module, layout)
    module.gap()
    keywords = plugin_code.write_parallel(module, layout) | plugin_code.write_sharding(module, layout)
    adam = _write_adam_offload(module, layout)
    _write_recompute(module)
    module.gap()
    precision = plugin_code.write_precision(module, layout)
    module.gap()
    clipping = _write_clipping(module, layout)
    parts.write_optimizer(module, adam)
    module.gap()
    parts.write_scheduler(module)
    plugin_code.write_plugin(module, layout, {} if layout.plugin == DDP else keywords | precision | clipping)
    loop_code.write_setup(module, layout, precision if layout.plugin == DDP else {})
    loop_code.write_train_step(module, layout)
    write_model_config(output)
    for keys, outcome in layout.moved:
        output.settle(keys, outcome)
    output.files["train_setup.py"] = module.render()


def _write_run(module: Module, layout: Layout) -> None:
    output = module.output
    parts.write_run(module, layout.world)
    if output.reading.is_unknown("run.seed"):
        module.setting("SEED", "run.seed", kind=int)


def _write_batch(module: Module, layout: Layout) -> None:
    output = module.output
    module.constant("MICRO_BATCH", layout.micro)
    total = layout.micro * layout.accumulation * layout.data
    product = f"{layout.micro} x {layout.accumulation} x {layout.data} data-parallel"
    module.constant("ACCUMULATION", layout.accumulation, f"global batch {total} = {product}")
    output.exact("batch.micro", "MICRO_BATCH")
    output.exact(("batch.accumulation", "batch.global"), "ACCUMULATION")
    parts.write_ramp(module)
    if layout.pipeline > 1:
        parts.settle_pipeline_mean(output)


def _write_recompute(module: Module) -> None:
    output = module.output
    on = output.reading.is_unknown("recompute.mode") or output.plan.recompute.mode != "none"
    plugin_code.switch(module, "RECOMPUTE", "recompute.mode", on)
    if output.plan.recompute.mode is not None:
        parts.settle_recompute(output, "RECOMPUTE")


def _write_adam_offload(module: Module, layout: Layout) -> tuple[str, str, str] | None:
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
        keywords.append("nvme_offload_fraction=NVME_FRACTION")
        if "offload.path" in output.reading.origins:
            keywords.append(f"nvme_offload_dir={module.setting('NVME_FOLDER', 'offload.path', kind=str)}")
        note = "Adam's moments go to NVMe, and the master weights stay in host memory"
        output.equivalent("offload.optimizer", "NVME_FRACTION", note)
    return "colossalai.nn.optimizer", "HybridAdam", ", ".join([*keywords, "adamw_mode"])


def _write_clipping(module: Module, layout: Layout) -> plugin_code.Keywords:
    output = module.output
    if output.plan.optimizer.clip_norm == 0:
        output.exact("optimizer.clip_norm", "no clipping")
        return {}
    module.setting("CLIP_NORM", "optimizer.clip_norm")
    if layout.plugin == MOE:
        note = f"{MOE} adds the norm of a rank's own experts to that of the rest, so it clips by another norm"
        output.changed("optimizer.clip_norm", "CLIP_NORM", note)
    return {"max_norm": "CLIP_NORM"}
