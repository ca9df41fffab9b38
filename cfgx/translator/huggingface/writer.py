"""Writes the launch, the engine's config, train.py, and entry.py for what arguments cannot say."""

from __future__ import annotations

import json
import re
from typing import Any

from cfgx.base.values import Table
from cfgx.codegen.launcher import NodeHints, keep_nodes, torchrun
from cfgx.codegen.shell import ShellCode, ShellScript, beside_script, required_variable, words
from cfgx.frameworks import transformers
from cfgx.schemas.key_types import PlanKey
from cfgx.schemas.keys import schema
from cfgx.translator.ds_config import support
from cfgx.translator.ds_config.json_writer import carry_own_keys
from cfgx.translator.fallback import fall_back
from cfgx.translator.huggingface import SCHEMA, entry_code, train_code, write_engine
from cfgx.translator.huggingface.job import TrainerJob
from cfgx.translator.huggingface.script import TrainerScript
from cfgx.translator.huggingface.write_optimizer import write_optimizer
from cfgx.translator.huggingface.write_reporting import is_kept_as_stated, write_reporting
from cfgx.translator.huggingface.write_schedule import write_length, write_schedule
from cfgx.translator.launch.words import setting_words
from cfgx.translator.layout import refit
from cfgx.translator.ledger import leftover_comments
from cfgx.translator.model_config import ADDITIONS, ADDITIONS_BY_NAME, key_of, write_model_config
from cfgx.translator.output import Layout, Output
from cfgx.translator.pytorch.model_code import choose_model_code, stock_config
from cfgx.translator.read import TRAIN_PROGRAM
from cfgx.translator.starting_weights import MODEL_INPUT, MODEL_WANTED, starting_weights, weights_name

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
    script.writes_train = train_code.is_wanted(script)
    adds_to_model = any(choose_model_code(module, f"{entry_code.FILE}: a model from from_config()"))
    if adds_to_model and not output.native:
        script.methods.append(entry_code.MODEL_CODE)
    elif adds_to_model and not script.writes_train:
        keys = tuple(
            key_of(ADDITIONS_BY_NAME[name].field)
            for name in stock_config(output)[ADDITIONS]
            if name in ADDITIONS_BY_NAME
        )
        output.changed(keys, None, "the stock class lacks it, and --native leaves out the patch")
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
    write_reporting(script)
    _write_starting_weights(script)
    if output.continues and not (output.native and script.writes_train):
        script.methods.append(entry_code.TAKES_OVER)
        entry_code.choose_take_over(module, config, is_stock=bool(stock_config(output)))
    train = train_code.write_train(script, engine, config) if script.writes_train else None
    if train is None and script.job is not None and script.job.program is not None:
        output.exact(("data", "run.eval_steps"), "the train script")  # an edited train.py keeps running
    _carry_arguments(script, on_gpus=engine == "fsdp2" or output.plan.precision.dtype == "fp16")
    fallback.settle()
    texts = {name: json.dumps(table, indent=2) + "\n" for name, table in files.items()}
    if script.methods:
        texts[entry_code.FILE] = entry_code.render_entry(module, script.methods)
    if train is not None:
        texts[TRAIN_PROGRAM] = train
    output.requirements += ["accelerate", "deepspeed"] if engine == "deepspeed" else ["accelerate"]
    output.launch = _launch(script, layout, _TITLES[engine])
    output.files = texts | output.files


def _choose_engine(script: TrainerScript) -> str:
    output = script.output
    own = _OWN_ENGINES.get(script.job.engine) if script.job else None
    is_sharded = (output.plan.sharding.stage, output.plan.offload.optimizer) != (0, "none")
    engine = output.engine or (own if own != "ddp" or not is_sharded else None) or "deepspeed"
    why = support.of_family(stock_config(output)).no_fsdp
    if engine == "fsdp2" and why and (own != engine or transformers.REACHES_FSDP2.holds_in(output.release)):
        message = f"{why}, so DeepSpeed's ZeRO replaces it. The training is the same, but memory differs"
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
            "the Trainer has no batch size ramp-up, so it starts at the final batch size; the same steps "
            "then use more samples, and the schedule, which counts samples, ends in fewer steps"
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
            output.changed("batch.loss_mean", f"--{name}", "each rank now averages over different samples")
    elif not script.offers(name):
        output.exact("batch.loss_mean", "the Trainer's own mean")
    elif layout.accumulation == 1 and not script.methods:
        script.add("BATCH", name, False, keys="batch.loss_mean")
    elif output.native and script.writes_train:
        script.own_mean = True
        output.exact("batch.loss_mean", f"{TRAIN_PROGRAM}: model_accepts_loss_kwargs")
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
            is_written = bool(setting.keys) and not is_kept_as_stated(script, setting)
            if is_written or setting.role == "inert" or name.startswith(_OF_THE_ENGINE):
                continue
        elif script.output.reading.is_run_by_front_end:
            continue  # only the front end knows it
        elif script.has(name) or (script.own_flags and setting.keys):
            continue  # train.py's own, which is written anew
        elif each.spelling.startswith("--"):
            spelling = each.spelling[2:]  # a parser of the script's own may know it only with its dashes
        nested = isinstance(setting.value, Table) and name in source.foreign
        if spelling and re.fullmatch(r"\w+", name) and setting.value not in (None, []) and not nested:
            script.keep("OTHER", name, spelling)
    if source is None or script.output.reading.is_run_by_front_end:
        script.add("OTHER", "do_train")


def _write_starting_weights(script: TrainerScript) -> None:
    output = script.output
    setting = starting_weights(output.reading)
    if setting is None:
        return
    if script.source is not None and not script.writes_train and not output.reading.is_run_by_front_end:
        output.carry(setting, "the train script")  # unless it is a flag, which is carried with the others
    elif stock_config(output) and weights_name(output.reading) is None:
        script.add("OTHER", "model_name_or_path", script.required(MODEL_INPUT, None, MODEL_WANTED))
        output.carry(setting, "--model_name_or_path", note="it is a required input of the converted job")
    elif stock_config(output):
        script.setup.append(f"{MODEL_INPUT}=${{{MODEL_INPUT}:-{words(*setting_words(output, setting))}}}")
        script.add("OTHER", "model_name_or_path", ShellCode(f'"${MODEL_INPUT}"'))
        output.carry(setting, "--model_name_or_path")
    elif output.reading.is_run_by_front_end and script.writes_train:
        output.carry(
            setting, f"{TRAIN_PROGRAM}: build_model()", note="it is a required input of the converted job"
        )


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
    has_script = isinstance(job, TrainerJob) and not output.reading.is_run_by_front_end
    if has_script and known <= {"sequence"} and output.reading.job.model is None:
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
    total = f"{layout.micro} x {layout.accumulation} x {layout.data} ranks"
    header = [f"# Trains with the Hugging Face Trainer and {engine}. The global batch is {total}."]
    theirs = f'{beside_script(entry_code.FILE)} "$TRAIN_SCRIPT"' if script.methods else '"$TRAIN_SCRIPT"'
    if script.writes_train:
        header.append(f"# Set TRAIN_SCRIPT to run a script of your own in place of {TRAIN_PROGRAM}.")
        if output.native:
            header.append("# It has to make the changes that train.py makes to the model and the loss.")
        ours = [beside_script(TRAIN_PROGRAM), *script.own_flags.values()]
        choice = ['if [ -n "${TRAIN_SCRIPT:-}" ]; then', f"    PROGRAM=({theirs})", "else"]
        choice += [f"    export {name}={required_variable(name)}" for name in script.own_inputs]
        choice += ["    PROGRAM=(", *(f"        {line}" for line in ours), "    )", "fi"]
    else:
        choice = [f"TRAIN_SCRIPT=${{TRAIN_SCRIPT:-{_own_program(script)}}}"]
    header.append(
        "# TRAIN_SCRIPT parses TrainingArguments and builds the Trainer; its own flags go after launch.sh."
    )
    if stock_config(output):
        header.append("# Have it build the model of the folder model/ here, as with --config_name.")
    return ShellScript(
        header=header,
        options="-eu",
        setup=[*nodes.assignments(), *script.setup, *choice],
        arrays=script.arrays,
        command=torchrun(nodes, '"${PROGRAM[@]}"' if script.writes_train else theirs, hints=_NODE_HINTS),
        footer=leftover_comments(output),
    )


def _own_program(script: TrainerScript) -> str:
    """A Trainer source's script, where its name is plain."""
    chosen = (
        script.output.reading.job.chosen
        if script.source and not script.output.reading.is_run_by_front_end
        else None
    )
    program = chosen.script.shown if chosen and not chosen.is_module else ""
    return program if re.fullmatch(r"[\w./-]+\.py", program) and program != entry_code.FILE else "train.py"
