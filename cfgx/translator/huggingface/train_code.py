"""Writes train.py, for a source that brings no Trainer script of its own."""

from __future__ import annotations

from typing import Any

from cfgx.codegen.comments import comment
from cfgx.codegen.template import MAIN
from cfgx.frameworks import transformers
from cfgx.translator.huggingface import entry_code
from cfgx.translator.huggingface.script import TrainerScript
from cfgx.translator.own_code import own_source
from cfgx.translator.pytorch import data_code, train_code
from cfgx.translator.pytorch.model_code import choose_model_code, stock_config
from cfgx.translator.pytorch.module import WrittenModule
from cfgx.translator.read import TRAIN_PROGRAM
from cfgx.translator.starting_weights import starting_weights
from cfgx.translator.written_trainer import PROGRAM_TEMPLATE, remember_written


def is_wanted(script: TrainerScript) -> bool:
    """A Trainer source keeps its own script, unless that is a train.py as cfgx wrote it."""
    output = script.output
    has_script = script.job is not None and not output.reading.is_run_by_front_end
    if script.job and has_script and not (script.job.program and own_source(output.reading.job) is None):
        return False
    if not transformers.TAKES_SHIFT_LABELS.holds_in(output.release):
        message = f"no {TRAIN_PROGRAM} is written for transformers {output.release}, without shift_labels"
        hint = "Name a release from 4.51 on, or start launch.sh with TRAIN_SCRIPT=your_script.py."
        output.report("warning", "no-train-script", message, hint)
        return False
    return True


def write_train(script: TrainerScript, engine: str, config: dict[str, Any] | None) -> str:
    """Call it once the Trainer's flags and the methods of entry.py are settled."""
    output, run = script.output, script.plan.run
    assert output.layout is not None
    module = WrittenModule(output, PROGRAM_TEMPLATE, local_modules=("entry",))
    batch = output.layout.micro * output.layout.accumulation * output.layout.data
    module.constant("GLOBAL_BATCH", batch, "the job refuses ranks and batch sizes that give another")
    if not script.has("eval_steps"):
        module.choose(evaluation="none")
    elif run.eval_steps is None:
        module.choose(evaluation="whole")
    else:
        module.choose(evaluation="steps")
        module.setting("EVAL_STEPS", "run.eval_steps", "global batches in each evaluation")
    module.choose(
        measures_norm=engine == "deepspeed" and script.plan.sharding.stage == 0,
        zero3=engine == "deepspeed" and script.plan.sharding.stage == 3,
        has_entry=bool(script.methods),
        entry_takes_over=entry_code.TAKES_OVER in script.methods,
        counts_epochs=script.has("num_train_epochs"),
        micro_batch_mean=script.own_mean,
        counts_labels=not script.own_mean and entry_code.MICRO_BATCH_MEAN not in script.methods,
    )
    entry_code.choose_take_over(module, config, is_stock=bool(stock_config(output)))
    _write_model(script, module, engine)
    train_code.write_source_folders(module)
    data_code.write_data(module)
    train_code.write_checks(module)
    module.choose(has_unfilled_functions=False)  # each raises before a model exists
    module.define(MAIN)
    script.own_flags |= {line: line for line in data_code.data_arguments(output)}
    script.own_inputs = [name for name in output.inputs if name in module.names]
    return remember_written(module.text())


def _write_model(script: TrainerScript, module: WrittenModule, engine: str) -> None:
    output, release = script.output, script.output.release
    choose_model_code(module, train_code.MODEL_BUILDER)
    if not stock_config(output):
        why = output.require(train_code.MODEL_BUILDER, None, train_code.WHY_OWN_MODEL)
        start = starting_weights(output.reading)
        weights = f" The source starts from trained weights: {start.name} {start.value}" if start else ""
        module.fill(why_no_model=comment(f"Required: {why}.{weights}"))
        module.choose(weights="own", starts_on_meta=False)
        return
    is_zero3 = engine == "deepspeed" and script.plan.sharding.stage == 3
    module.choose(
        weights="new" if starting_weights(output.reading) is None else "trained",
        redraws_shards=is_zero3 and not transformers.DRAWS_ZERO3_WEIGHTS_WHOLE.holds_in(release),
        starts_on_meta=engine == "fsdp2" and transformers.PREPARES_BEFORE_SCHEDULER.holds_in(release),
        offloads_shards=(script.plan.offload.optimizer, script.plan.offload.parameters) != ("none", "none"),
    )
