"""train.py, which turns a setup module into a job that starts, and the command that starts it."""

from __future__ import annotations

import json

from cfgx.codegen.comments import comment
from cfgx.codegen.launcher import keep_nodes, torchrun
from cfgx.codegen.shell import FlagArrays, ShellScript, beside_script, required_variable
from cfgx.schemas.key_types import PlanKey
from cfgx.translator.model_config import PATH
from cfgx.translator.output import Output
from cfgx.translator.pytorch import data_code
from cfgx.translator.pytorch.model_code import write_weights_name
from cfgx.translator.pytorch.module import WrittenModule
from cfgx.translator.read import TRAIN_PROGRAM
from cfgx.translator.resuming import OWN_RUN, loaded_checkpoint
from cfgx.translator.starting_weights import starting_weights, weights_name

MODEL_BUILDER = "build_model()"
USUAL_LOG_INTERVAL = 10
_IN_READING_ORDER = (
    *("add_data_arguments", "check_data", "build_datasets", "micro_batches"),
    *("output_folder", "Console", "Log", "mean_over_ranks", "save", "resume"),
)
_SOURCE_FOLDERS = "the source's checkpoints, which a run never writes into"
_HEAD_OF_LOSS = {"next-token": "CausalLM", "masked-lm": "MaskedLM"}
WHY_OWN_MODEL = (
    "the model is in the source's own code, or is not stated; `cfgx codemod` migrates such code in place"
)


def write_train(
    output: Output, setup_module: WrittenModule, masks: tuple[str, ...] = data_code.ALL_MASKS
) -> None:
    """Call it once the layout is set and the setup module is defined, and before that module is rendered.

    `masks` names what the engine honours in a batch, as for `write_data`.
    """
    train = WrittenModule(output, "job/train", local_modules=("config", "train_setup"))
    train.choose(in_config=setup_module.builders is not setup_module, ramped=bool(output.plan.batch.ramp))
    train.choose(takes_converted=output.target != "colossalai-gpc", has_model_config=PATH in output.files)
    _write_length(train)
    _write_model(train, setup_module.builders)
    train.gap()
    _write_intervals(train)
    _write_trackers(train)
    write_source_folders(train)
    train.gap()
    data_code.write_data(train, masks=masks)
    write_checks(train)
    train.define(*_IN_READING_ORDER, "__main__")
    output.files[TRAIN_PROGRAM] = train.text()
    output.launch = _launch(output)


def write_source_folders(module: WrittenModule) -> None:
    """What `output_folder` of templates/job/records.py needs, in any target's train.py."""
    output, checkpoint = module.output, module.output.plan.checkpoint
    folders = list(dict.fromkeys(filter(None, (checkpoint.folder, checkpoint.load))))
    module.choose(knows_source_folders=bool(folders))
    if folders:
        loaded = loaded_checkpoint(output.reading)
        is_own = output.target == "megatron" and loaded is not None and loaded.loads in ("own", "saved")
        what = f"{OWN_RUN}; a run never writes here" if is_own else _SOURCE_FOLDERS
        module.constant("SOURCE_FOLDERS", folders, what)
    if checkpoint.folder is not None:
        output.equivalent("checkpoint.folder", "OUTPUT_DIR", "the source's checkpoints are not modified")


def _write_length(train: WrittenModule) -> None:
    output, run = train.output, train.output.plan.run
    if run.steps is not None:
        train.choose(length="steps")
    elif run.epochs is not None:
        train.choose(length="epochs")
        why = output.require("STEPS_PER_EPOCH", "run.steps", "the optimizer steps of one pass over the data")
        train.required("STEPS_PER_EPOCH", "int", f"Required: {why}")
    else:
        train.choose(length="input")
        train.required("TRAIN_STEPS", "int", f"Required: {output.require('TRAIN_STEPS', 'run.steps')}")
        output.exact("run.steps", "TRAIN_STEPS", "it is a required input of the converted job")


def _write_model(train: WrittenModule, setup_module: WrittenModule) -> None:
    output = train.output
    start = starting_weights(output.reading)
    head = _HEAD_OF_LOSS.get(output.plan.objective.kind or "")
    # Another script may do anything to the model that it loads, and only a Trainer's is read for that.
    is_named = output.reading.dialect == "huggingface" and weights_name(output.reading) is not None
    if "build_model" in setup_module.names:
        train.choose(model="setup")
    elif is_named and head is not None:
        train.choose(model=head)
        write_weights_name(train)
    else:
        train.choose(model="own")
        why = f"Required: {output.require(MODEL_BUILDER, None, WHY_OWN_MODEL)}."
        if start is not None:
            why += f" The source starts from trained weights: {start.name} {start.value}"
        train.fill(why_no_model=comment(why))
        return
    output.requirements.append("transformers")


def _write_intervals(train: WrittenModule) -> None:
    output, run = train.output, train.output.plan.run
    train.constant("LOG_INTERVAL", run.log_interval or USUAL_LOG_INTERVAL)
    output.exact("run.log_interval", "LOG_INTERVAL")
    if not run.eval_interval or run.eval_steps == 0:
        train.choose(evaluation="none")
        output.exact(("run.eval_interval", "run.eval_steps"), "no evaluation")
    else:
        train.choose(evaluation="whole" if run.eval_steps is None else "steps")
        train.setting("EVAL_INTERVAL", "run.eval_interval")
        if run.eval_steps is not None:
            train.setting("EVAL_STEPS", "run.eval_steps", "global batches in each evaluation")
    train.choose(saves_often=bool(output.plan.checkpoint.save_interval))
    if output.plan.checkpoint.save_interval:
        train.setting("SAVE_INTERVAL", "checkpoint.save_interval")


def _write_trackers(train: WrittenModule) -> None:
    output, run = train.output, train.output.plan.run
    train.choose(tensorboard=False, wandb=False)
    if output.reading.dialect == output.target == "deepspeed" and _engine_tracks(output):
        return
    if run.tensorboard is not None:
        train.choose(tensorboard=True)
        train.constant("TENSORBOARD", "tensorboard", "a folder in OUTPUT_DIR")
        output.equivalent("run.tensorboard", "TENSORBOARD", "the events go into OUTPUT_DIR")
        output.requirements.append("tensorboard")
    if run.wandb_project:
        train.setting("WANDB_PROJECT", "run.wandb_project")
        train.choose(wandb=True, names_wandb_run=bool(run.wandb_name))
        if run.wandb_name:
            train.setting("WANDB_NAME", "run.wandb_name")
        output.requirements.append("wandb")


def _engine_tracks(output: Output) -> bool:
    """A DeepSpeed config keeps its own sections for the trackers, so train.py must not start them again."""
    sections: dict[PlanKey, str] = {"run.tensorboard": "tensorboard", "run.wandb_project": "wandb"}
    origins = output.reading.origins
    stated = {
        key: section
        for key, section in sections.items()
        if key in origins and (origins[key].setting or "").startswith(f"{section}.")
    }
    for key, section in stated.items():
        output.exact(key, section)
        output.requirements.append(section)
    return bool(stated)


def write_checks(train: WrittenModule) -> None:
    """The options of `check_inputs`. Call it once every required input is recorded."""
    output = train.output
    keys = [key for key in json.loads(output.files.get(PATH, "{}")) if f"{key} in {PATH}" in output.inputs]
    train.choose(
        has_unfilled_functions=any(name.endswith("()") for name in output.inputs),
        has_unfilled_config=bool(keys),
    )
    if keys:
        train.constant("UNKNOWN_IN_CONFIG", keys, f"Required: give these a value in {PATH}")


def _launch(output: Output) -> ShellScript:
    assert output.layout is not None
    nodes = keep_nodes(output.layout.world, output.plan.parallel.ranks_per_node)
    variables = [name for name in output.inputs if name.isidentifier() and name.isupper()]
    arrays = FlagArrays(["DATA"])
    for line in data_code.data_arguments(output):
        arrays.add("DATA", line, line)
    return ShellScript(
        header=[f"# For {output.layout.world} ranks."],
        setup=[f"export {name}={required_variable(name)}" for name in variables],
        arrays=arrays,
        command=torchrun(nodes, beside_script(TRAIN_PROGRAM), variables=False),
    )
