"""How often a Trainer logs, evaluates and saves, and where to."""

from __future__ import annotations

import math
import posixpath
from typing import TYPE_CHECKING, NamedTuple

from cfgx.schemas.key_types import PlanKey
from cfgx.translator.huggingface.arguments import TrainerArguments

if TYPE_CHECKING:
    from cfgx.job.launch import Launch


class Interval(NamedTuple):
    """The two arguments that say when something is done."""

    steps: str
    strategy: str


INTERVALS: dict[PlanKey, Interval] = {
    "run.log_interval": Interval("logging_steps", "logging_strategy"),
    "run.eval_interval": Interval("eval_steps", "eval_strategy"),
    "checkpoint.save_interval": Interval("save_steps", "save_strategy"),
}
PROJECT, _BOARD_FOLDER = "WANDB_PROJECT", "TENSORBOARD_LOGGING_DIR"
TRACKERS: dict[str, PlanKey] = {"tensorboard": "run.tensorboard", "wandb": "run.wandb_project"}
OTHER_TRACKERS = "report_to (others)"
"""The setting for those that the Plan has no key for."""


def read_reporting(args: TrainerArguments, launch: Launch | None) -> None:
    """Call it once the run's length is read. What is not known stays out of the Plan."""
    for key, interval in INTERVALS.items():
        _read_interval(args, key, interval)
    _put_text(args, "checkpoint.folder", "output_dir")
    _put_text(args, "checkpoint.load", "resume_from_checkpoint")
    if "report_to" not in args.stated:
        return
    draft, setting = args.draft, args["report_to"]
    trackers = setting.value if isinstance(setting.value, list) else [setting.value]
    variables = {name: each.shown for name, each in launch.environment.items()} if launch else {}
    if trackers == ["none"]:
        draft.mark(setting, "default", "no tracker is used")
    if "tensorboard" in trackers:
        usual = posixpath.join(draft.plan.checkpoint.folder or "", "runs")
        draft.put("run.tensorboard", variables.get(_BOARD_FOLDER) or usual, setting)
        _put_text(args, "run.tensorboard", "logging_dir")
    if "wandb" in trackers:
        draft.put("run.wandb_project", variables.get(PROJECT) or "huggingface", setting)
        _put_text(args, "run.wandb_name", "run_name")
    if others := [str(name) for name in trackers if str(name) not in TRACKERS and setting.keys]:
        draft.mark(draft.state(OTHER_TRACKERS, others, setting.position), "outside", topic="logging")


def _read_interval(args: TrainerArguments, key: PlanKey, interval: Interval) -> None:
    is_old = key == "run.eval_interval" and "evaluation_strategy" in args.stated
    strategy = args["evaluation_strategy" if is_old else interval.strategy]
    if strategy.value != "steps":
        return
    steps = args[interval.steps]
    if key == "run.eval_interval" and steps.value in (None, 0):
        steps = args["logging_steps"]
    count, length = steps.value, args.draft.plan.run.steps
    if isinstance(count, int | float) and 0 < count < 1 and length:
        args.draft.put(key, math.ceil(count * length), steps, strategy, how="a fraction of the run")
    elif isinstance(count, int | float) and count >= 1:
        args.draft.put(key, int(count), steps, strategy)


def _put_text(args: TrainerArguments, key: PlanKey, name: str) -> None:
    if name not in args.stated:
        return
    stated, setting = args.stated[name].words, args[name]
    text = stated[0].shown if stated and stated[0].condition is None else setting.value
    if isinstance(text, str) and text:
        args.draft.put(key, text, setting)
