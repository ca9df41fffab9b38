"""Writes a gpc.config, and the setup module that it needs."""

from __future__ import annotations

from typing import Any

from cfgx.codegen.literals import whole
from cfgx.translator.gpc import sections, setup_code, support
from cfgx.translator.gpc.job import GpcJob
from cfgx.translator.gpc.modules import CONFIG_FILE, ConfigModule
from cfgx.translator.model_config import write_model_config
from cfgx.translator.output import Layout, Output
from cfgx.translator.pytorch import parts
from cfgx.translator.pytorch.data_code import ALL_MASKS
from cfgx.translator.pytorch.train_code import write_train
from cfgx.translator.read import SETUP_MODULE

_WRITTEN_THROUGH = ("cudnn_benchmark", "cudnn_deterministic")
_PIPELINE_MASKS = ("shift_labels",)
_HOST_ADAM = parts.OwnAdam("HybridAdam")


def write(output: Output) -> None:
    write_model_config(output)
    fallback = support.fit_layout(output)
    config = ConfigModule(output)
    layout = sections.choose_layout(config, fallback.why)
    _write_launch(config, layout)
    sections.write_batch(config, layout)
    _write_run(config)
    config.gap()
    sections.write_parallel(config)
    kind = sections.write_precision(config)
    sections.write_clipping(config, kind)
    config.gap()
    on_host = kind == "zero" and sections.offloads(output.plan)
    config.builders.choose(shapes="attached" if kind == "zero" else "whole")
    parts.write_optimizer(config, _HOST_ADAM if on_host else None)
    config.gap()
    parts.write_scheduler(config)
    _write_through(config)
    setup_code.write_functions(config, layout, kind)
    fallback.settle()
    write_train(output, config, _PIPELINE_MASKS if output.plan.parallel.pipeline != 1 else ALL_MASKS)
    files = {CONFIG_FILE: config.render(), SETUP_MODULE: config.builders.text()}
    output.files = files | output.files


def _write_launch(config: ConfigModule, layout: Layout) -> None:
    """What is needed before the config is loaded."""
    module, output = config.builders, config.output
    module.define("CONFIG")
    parts.write_ranks(module, layout.world)
    if "run.seed" in output.reading.origins:
        module.setting("SEED", "run.seed", kind="int")
        output.equivalent(
            "run.seed", "SEED", "the same seed gives different random numbers in this framework"
        )


def _write_run(config: ConfigModule) -> None:
    output, plan = config.output, config.output.plan
    if plan.run.steps is not None:
        config.setting("TRAIN_ITERS", "run.steps", "optimizer steps: how often to call train_step")
    elif plan.run.epochs is not None:
        output.exact("run.steps", "NUM_EPOCHS")
    else:
        output.exact("run.steps", "your training loop", "the loop that calls train_step decides it")
    if plan.run.epochs is not None:
        config.constant("NUM_EPOCHS", whole(plan.run.epochs))
        output.exact("run.epochs", "NUM_EPOCHS")
    if plan.model.sequence is not None:
        config.constant("SEQ_LEN", plan.model.sequence)
    if parts.settle_recompute(output, "RECOMPUTE"):
        config.constant("RECOMPUTE", True, "activation checkpointing")


def _write_through(config: ConfigModule) -> None:
    """A gpc.config's own settings that the Plan has no key for."""
    output, job = config.output, config.output.reading.dialect_job
    schedule_constants = job.schedule_constants if isinstance(job, GpcJob) else []
    for setting in output.reading.settings:
        own = setting.stated and setting.schema == output.target and setting.name not in config.names
        wanted = setting.name in _WRITTEN_THROUGH or setting in schedule_constants
        if own and wanted and setting.name.isidentifier() and _is_plain(setting.value):
            output.carry(setting, config.constant(setting.name, setting.value))


def _is_plain(value: Any) -> bool:
    return isinstance(value, int | str) or (isinstance(value, float) and abs(value) < float("inf"))
