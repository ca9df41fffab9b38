"""How far a Trainer's run has come, and what its checkpoint records of the job."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

from ...state import LossScale, Omission, RunState
from ...storage import torch_files
from ...storage.files import read_json, reading
from ...storage.pickles import Record
from . import files

_ARGUMENTS = {
    "gradient_accumulation_steps": "batch.accumulation",
    "learning_rate": "optimizer.lr",
    "max_grad_norm": "optimizer.clip_norm",
    "seed": "run.seed",
    "data_seed": "data.seed",
}
_STATE = {
    "max_steps": "run.steps",
    "logging_steps": "run.log_interval",
    "eval_steps": "run.eval_interval",
    "save_steps": "checkpoint.save_interval",
}
# These keep their state under Adam's names, and make another update from it.
_NOT_ADAM = ("stable_adamw", "galore_adamw", "apollo_adamw")


def read_arguments(folder: Path) -> dict[str, Any]:
    """The fields of TrainingArguments. A sharded FSDP save has none."""
    saved = torch_files.load(folder / files.ARGUMENTS) if (folder / files.ARGUMENTS).is_file() else None
    return saved.fields if isinstance(saved, Record) else {}


def with_progress(state: RunState, arguments: dict[str, Any]) -> RunState:
    folder, progress = state.folder, state.progress
    saved = read_json(folder / files.STATE)
    with reading(folder / files.STATE):
        progress = progress._replace(step=int(saved["global_step"]))
    schedule = torch_files.load(folder / files.SCHEDULER) if (folder / files.SCHEDULER).is_file() else {}
    omissions = list(state.omissions)
    if "num_bad_epochs" in schedule:
        why = "it depends on the validation loss, and starts to track it again from here"
        omissions.append(Omission("the schedule's state", why, True))
    elif "last_epoch" in schedule:
        progress = progress._replace(schedule_step=schedule["last_epoch"])
    if saved.get("best_metric") is not None:
        why = "the best checkpoint and early stopping use only the evaluations from here on"
        omissions.append(Omission("the best metric so far", why))
    if (folder / files.SCALER).is_file() and (scaler := torch_files.load(folder / files.SCALER)):
        progress = progress._replace(loss_scale=LossScale(scaler["scale"], scaler["_growth_tracker"]))
    settings = {key: int(saved[name]) for name, key in _STATE.items() if (saved.get(name) or 0) >= 1}
    ranks = state.layout.data or _ranks(folder, arguments)
    settings |= _stated(arguments, saved.get("train_batch_size"), ranks) | _of_groups(state) | state.settings
    if progress.samples is None and "batch.global" in settings:
        progress = progress._replace(samples=saved["global_step"] * settings["batch.global"])
    layout = state.layout._replace(data=ranks)
    return replace(state, progress=progress, settings=settings, layout=layout, omissions=omissions)


def _ranks(folder: Path, arguments: dict[str, Any]) -> int | None:
    """None where tensor or context parallelism has some ranks share their samples."""
    if arguments.get("parallelism_config") or (arguments.get("tp_size") or 1) > 1:
        return None
    launch = arguments.get("distributed_state")
    if isinstance(launch, Record) and launch.fields.get("num_processes"):
        return int(launch.fields["num_processes"])
    return len(list(folder.glob("rng_state*.pth"))) or None


def _stated(arguments: dict[str, Any], micro: int | None, ranks: int | None) -> dict[str, Any]:
    if "gradient_accumulation_steps" not in arguments:
        return {}
    settings = {key: arguments[name] for name, key in _ARGUMENTS.items() if arguments.get(name) is not None}
    settings["precision.dtype"] = next((name for name in ("fp16", "bf16") if arguments.get(name)), "fp32")
    if micro and ranks:
        settings |= {"batch.micro": micro, "batch.global": micro * ranks * settings["batch.accumulation"]}
    chosen = arguments.get("optim")
    name = chosen.args[0] if isinstance(chosen, Record) else chosen
    return settings | ({"optimizer.name": name} if name in _NOT_ADAM else {})


def _of_groups(state: RunState) -> dict[str, Any]:
    """A script may build its own optimizer, so the arguments need not say what ran."""
    saved = max(
        (group.settings for group in state.groups), key=lambda own: own.get("weight_decay", 0), default={}
    )
    found = {key: saved[key] for key in ("weight_decay", "eps", "momentum") if key in saved}
    found |= dict(zip(("beta1", "beta2"), saved.get("betas", ()), strict=False))
    found |= {"lr": saved["initial_lr"]} if "initial_lr" in saved else {}
    return {f"optimizer.{key}": value for key, value in found.items()}
