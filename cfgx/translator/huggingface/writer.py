"""Writes launch.sh, the engine's config, and entry.py for what the Trainer's arguments cannot say."""

from __future__ import annotations

import json
import re
from typing import Any

from cfgx.base.values import Table
from cfgx.codegen.launcher import NodeHints, keep_nodes, torchrun
from cfgx.codegen.shell import ShellCode, ShellScript
from cfgx.frameworks import transformers
from cfgx.schemas.key_types import PlanKey
from cfgx.schemas.keys import schema
from cfgx.translator.ds_config import support
from cfgx.translator.ds_config.json_writer import carry_own_keys
from cfgx.translator.fallback import fall_back
from cfgx.translator.huggingface import SCHEMA, entry_code, write_engine
from cfgx.translator.huggingface.job import TrainerJob
from cfgx.translator.huggingface.reader import LAUNCH_FILE
from cfgx.translator.huggingface.script import TrainerScript, beside
from cfgx.translator.huggingface.write_optimizer import write_optimizer
from cfgx.translator.huggingface.write_schedule import write_length, write_schedule
from cfgx.translator.layout import refit
from cfgx.translator.ledger import leftover_comments
from cfgx.translator.model_config import write_model_config
from cfgx.translator.output import Layout, Output
from cfgx.translator.pytorch.model_code import choose_model_code, stock_config
from cfgx.translator.starting_weights import MODEL_INPUT, MODEL_WANTED, starting_weights

_TITLES = {"deepspeed": "DeepSpeed", "fsdp2": "FSDP", "ddp": "DDP"}
_OWN_ENGINES = {"fsdp": "fsdp2", "ddp": "ddp"}
_MODEL_PARALLEL: tuple[PlanKey, ...] = (
    "parallel.tensor",
    "parallel.pipeline",
    "parallel.context",
    "parallel.expert",
)
_NO_SPLIT = "the Trainer's arguments do not split a model's layers"
_OF_THE_ENGINE = (
    "deepspeed",
    "fsdp",
    "sharded_ddp",
    "accelerator_config",
    "local_rank",
    "parallelism_config",
)
_NODE_HINTS = NodeHints(rank="from 0, on each node", address="the first node")


def write(output: Output) -> None:
    _write_model(output)
    fallback = fall_back(output, dict.fromkeys(_MODEL_PARALLEL, _NO_SPLIT))
    script, module = TrainerScript(output), entry_code.entry_module(output)
    if any(choose_model_code(module, f"{entry_code.FILE}: a model from from_config()")):
        script.methods.append(entry_code.MODEL_CODE)
    engine = _choose_engine(script)
    layout = _write_batch(script)
    write_length(script)
    config = write_engine.write_deepspeed(script) if engine == "deepspeed" else None
    files: dict[str, dict[str, Any]] = {} if config is None else {write_engine.DEEPSPEED_FILE: config}
    if engine == "fsdp2":
        files[write_engine.FSDP_FILE] = write_engine.write_fsdp(script)
    elif engine == "ddp":
        write_engine.write_ddp(script)
    write_engine.write_precision_switch(script)
    write_engine.write_recompute(script)
    write_optimizer(script, module, config)
    write_schedule(script, module, config)
    _write_loss(script, layout)
    if config is not None:
        carry_own_keys(output, config)
        write_engine.keep_open_sizes(script, config)
    _carry_arguments(script, on_gpus=engine == "fsdp2" or output.plan.precision.dtype == "fp16")
    _write_starting_weights(script)
    fallback.settle()
    texts = {name: json.dumps(table, indent=2) + "\n" for name, table in files.items()}
    if script.methods:
        texts[entry_code.FILE] = entry_code.render_entry(module, script.methods)
    output.launch = _launch(script, layout, _TITLES[engine])
    output.files = {LAUNCH_FILE: output.launch.render(), **texts, **output.files}


def _choose_engine(script: TrainerScript) -> str:
    output = script.output
    own = _OWN_ENGINES.get(script.job.engine) if script.job else None
    is_sharded = (output.plan.sharding.stage, output.plan.offload.optimizer) != (0, "none")
    engine = output.engine or (own if own != "ddp" or not is_sharded else None) or "deepspeed"
    why = support.of_family(stock_config(output)).no_fsdp
    if engine == "fsdp2" and why and (own != engine or transformers.REACHES_FSDP2.holds_in(output.release)):
        message = f"{why}, so DeepSpeed's ZeRO takes its place. The training is the same, but memory differs"
        output.report("warning", "layout-fallback", message, "Run `cfgx memory` on the output.")
        return "deepspeed"
    return engine


def _write_batch(script: TrainerScript) -> Layout:
    output, plan = script.output, script.plan
    output.exact("batch.micro", "--per_device_train_batch_size")
    output.exact(("batch.accumulation", "batch.global"), "--gradient_accumulation_steps")
    output.exact(("parallel.world", "parallel.data", "parallel.ranks_per_node"), "torchrun")
    layout = refit(output, 1, _NO_SPLIT, keeps_ramp=False)
    script.add("BATCH", "per_device_train_batch_size", layout.micro)
    script.add("BATCH", "gradient_accumulation_steps", layout.accumulation)
    if plan.batch.ramp:
        note = (
            "the Trainer's batch cannot grow, so it starts at its final size; the same steps then take more "
            "samples, and the schedule, which counts samples, passes in fewer steps"
        )
        output.changed("batch.ramp", None, note)
    return layout


def _write_loss(script: TrainerScript, layout: Layout) -> None:
    output, mean, name = script.output, script.plan.batch.loss_mean, "average_tokens_across_devices"
    if mean is None:
        output.changed(
            "batch.loss_mean", None, "not known; the Trainer divides by the labels of a whole step"
        )
    elif mean != "micro-batch" and script.source is None and script.plan.objective.kind == "masked-lm":
        output.changed("batch.loss_mean", None, "BERT's class takes the mean of each micro-batch")
    elif mean != "micro-batch" and not script.offers(name):
        output.changed("batch.loss_mean", None, "before 4.46 the Trainer takes the mean of each micro-batch")
    elif mean != "micro-batch":
        script.add("BATCH", name, mean == "token", keys="batch.loss_mean")
        if mean == "rank-token" and (layout.accumulation == 1 or layout.data != script.plan.parallel.data):
            output.changed("batch.loss_mean", f"--{name}", "the ranks now hold other samples to average over")
    elif not script.offers(name):
        output.exact("batch.loss_mean", "the Trainer's own mean")
    elif layout.accumulation == 1 and not script.methods:
        script.add("BATCH", name, False, keys="batch.loss_mean")
    elif output.native:
        script.add("BATCH", name, False)
        note = "the Trainer's own mean is over all labels of a rank's step, not over each micro-batch"
        output.changed("batch.loss_mean", f"--{name}", note)
    else:
        script.methods.insert(0, entry_code.MICRO_BATCH_MEAN)
        output.exact("batch.loss_mean", f"{entry_code.FILE}: model_accepts_loss_kwargs")


def _carry_arguments(script: TrainerScript, on_gpus: bool) -> None:
    """Write through what a Trainer source states and the Plan has no place for.

    With `on_gpus`, the job has something that `use_cpu` would silently turn off.
    """
    source = script.source
    for name, each in (source.stated | source.foreign).items() if source else ():
        assert source is not None
        setting, spelling = source.draft.settings[each.spelling], name
        if name in source.stated:
            spelling = _spelling(script, name)
            spelling = "" if on_gpus and spelling in ("use_cpu", "no_cuda") else spelling
            if setting.keys or setting.role == "inert" or name.startswith(_OF_THE_ENGINE):
                continue
        nested = isinstance(setting.value, Table) and name in source.foreign
        if spelling and re.fullmatch(r"\w+", name) and setting.value not in (None, []) and not nested:
            script.keep("OTHER", name, spelling)
    if not script.has("output_dir"):
        script.add("OTHER", "output_dir", ShellCode('"${OUTPUT_DIR:-output}"'))
    if source is None:
        script.add("OTHER", "do_train")


def _write_starting_weights(script: TrainerScript) -> None:
    output = script.output
    setting = starting_weights(output.reading)
    if setting is None or setting.name in output.carried:
        return
    if script.source is not None:
        output.carry(setting, "the train script")
    elif stock_config(output):
        script.add("OTHER", "model_name_or_path", script.required(MODEL_INPUT, None, MODEL_WANTED))
        output.carry(setting, "--model_name_or_path", note="a required input of the output")


def _spelling(script: TrainerScript, name: str) -> str:
    """The argument's name in the target's release; nothing where that has none that takes the same values."""
    table = schema(SCHEMA)
    kin = [
        table[name].replaced_by,
        name,
        *(key.name for key in table.children("") if key.replaced_by == name),
    ]
    same = (each for each in kin if each and "." not in each and table[each].type == table[name].type)
    return next(filter(script.offers, same), "")


def _write_model(output: Output) -> None:
    job = output.reading.dialect_job
    known = {name for name, value in output.plan.model.model_dump().items() if value is not None}
    if isinstance(job, TrainerJob) and known <= {"sequence"} and output.reading.job.model is None:
        output.exact("model", "the train script's own arguments")
    else:
        write_model_config(output)


def _launch(script: TrainerScript, layout: Layout, engine: str) -> ShellScript:
    output = script.output
    nodes = keep_nodes(layout.world, script.plan.parallel.ranks_per_node)
    if (
        nodes.ranks_each != script.plan.parallel.ranks_per_node
        and "parallel.ranks_per_node" in output.reading.origins
    ):
        output.manual(
            "parallel.ranks_per_node", "GPUS_PER_NODE", f"the ranks now divide by {nodes.ranks_each}"
        )
    chosen = output.reading.job.chosen if script.source else None
    program = chosen.script.shown if chosen and not chosen.is_module else ""
    program = program if re.fullmatch(r"[\w./-]+\.py", program) and program != entry_code.FILE else "train.py"
    total = f"{layout.micro} x {layout.accumulation} x {layout.data} ranks"
    header = [
        f"# Trains with the Hugging Face Trainer and {engine}. The global batch is {total}.",
        "# TRAIN_SCRIPT parses TrainingArguments and builds the Trainer; its own flags go after launch.sh.",
    ]
    if stock_config(output):
        header.append("# Have it build the model of the folder model/ here, as with --config_name.")
    start = f'{beside(entry_code.FILE)} "$TRAIN_SCRIPT"' if script.methods else '"$TRAIN_SCRIPT"'
    return ShellScript(
        header=header,
        options="-eu",
        setup=['HERE=$(dirname "$0")', f"TRAIN_SCRIPT=${{TRAIN_SCRIPT:-{program}}}", *nodes.assignments()],
        arrays=script.arrays,
        command=torchrun(nodes, start, hints=_NODE_HINTS),
        passes_arguments=True,
        footer=leftover_comments(output),
    )
