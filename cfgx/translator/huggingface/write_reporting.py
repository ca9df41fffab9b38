"""The Trainer's arguments for logging, evaluating and saving."""

from __future__ import annotations

from cfgx.codegen.shell import ShellCode, words
from cfgx.schemas.key_types import PlanKey
from cfgx.schemas.plan_keys import weight
from cfgx.translator.huggingface.read_reporting import INTERVALS, OTHER_TRACKERS, PROJECT, TRACKERS, Interval
from cfgx.translator.huggingface.script import TrainerScript
from cfgx.translator.launch.places import place_words
from cfgx.translator.read import TRAIN_PROGRAM
from cfgx.translator.reading import Setting

_GROUP = "REPORTING"


def is_kept_as_stated(script: TrainerScript, setting: Setting) -> bool:
    """Whether a Trainer source's argument only reports, and is not one that `write_reporting` wrote."""
    return not script.has(setting.schema_key) and all(weight(key) == "reporting" for key in setting.keys)


def write_reporting(script: TrainerScript) -> None:
    """A Trainer source keeps its own arguments, but for its folder and for what `--set` replaces."""
    output, origins = script.output, script.output.reading.origins
    script.add(_GROUP, "output_dir", ShellCode('"$OUTPUT_DIR"'))
    output.equivalent("checkpoint.folder", "OUTPUT_DIR", "the source's checkpoints are not modified")
    is_kept = script.source is not None and not script.writes_train
    for key, interval in INTERVALS.items():
        if is_kept and key in origins and origins[key].kind != "given":
            output.exact(key, f"--{interval.steps}")
        elif script.plan.get(key) is not None:
            _write_interval(script, key, interval)
    if script.source is not None and "checkpoint.load" in origins:
        output.exact("checkpoint.load", "--resume_from_checkpoint")
    keys: tuple[PlanKey, ...] = (*TRACKERS.values(), "run.wandb_name")
    if is_kept and not any(origins[key].kind == "given" for key in keys if key in origins):
        output.exact(keys, "--report_to")
        for setting in (each for each in output.reading.settings if each.name == OTHER_TRACKERS):
            output.carry(setting, "--report_to")
    else:
        _write_trackers(script)
    output.requirements += [name for name, key in TRACKERS.items() if script.plan.get(key)]


def _write_interval(script: TrainerScript, key: PlanKey, interval: Interval) -> None:
    group, strategy = _GROUP, interval.strategy
    if key == "run.eval_interval":
        if script.plan.run.eval_steps == 0:
            script.output.exact((key, "run.eval_steps"), "no evaluation")
            return
        # The Trainer refuses these where a script gives it no validation set.
        group = TRAIN_PROGRAM if script.writes_train else group
        strategy = strategy if script.offers(strategy) else "evaluation_strategy"
    script.add(group, strategy, "steps")
    script.put(group, interval.steps, key)


def _write_trackers(script: TrainerScript) -> None:
    output, run = script.output, script.plan.run
    trackers = [name for name, key in TRACKERS.items() if script.plan.get(key)]
    script.add(_GROUP, "report_to", *(trackers or ["none"]))
    if run.tensorboard:
        output.equivalent("run.tensorboard", "--report_to", "the events go into OUTPUT_DIR")
    if run.wandb_project:
        project = words(*place_words(output, "run.wandb_project", "--wandb-project"))
        script.setup.append(f"export {PROJECT}={project}")
        output.exact("run.wandb_project", PROJECT)
    if run.wandb_project and run.wandb_name:
        script.add(
            _GROUP, "run_name", *place_words(output, "run.wandb_name", "--run-name"), keys="run.wandb_name"
        )
