"""Plans a folder that `booster.load_model`, `load_optimizer` and `load_lr_scheduler` take, in any plugin.

`model/` holds the fp32 masters where there are any. The Booster rounds them as it loads, and a written job
then fills its own masters from the same files.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ...errors import mismatch
from ...pieces import Piece, Planned, json_piece, shards
from ...positions import decayed_group, job_groups, model_order, numbered_states
from ...spans import nbytes
from ...state import JobFacts, Omission, RunState
from ...storage import torch_files, weights
from .fused import by_rank, fused_names
from .notes import Notes, notes_piece

_GROUP_FILE = "pytorch_optim_group.bin"
# The loaded groups replace the live ones, so they need each key that torch's or ColossalAI's classes read.
_SHARED_KEYS = {
    "weight_decay": 0.0,
    "maximize": False,
    "foreach": None,
    "differentiable": False,
    "fused": None,
}
_KEYS: dict[str, dict[str, Any]] = {
    "adam": {
        "betas": (0.9, 0.999),
        "eps": 1e-8,
        "amsgrad": False,
        "capturable": False,
        "bias_correction": True,
    },
    "sgd": {"momentum": 0.0, "dampening": 0, "nesterov": False},
}


def plan(state: RunState, job: JobFacts) -> Planned:
    order = model_order(state.parameters, state.config) or list(state.parameters)
    state = replace(state, parameters={name: state.parameters[name] for name in order})
    groups, are_jobs = _groups(state, job) if state.optimizer else ([], False)
    # Gemini splits the states as it does the weights.
    ranks = 1 if _is_gemini(job) else job.plan.get("parallel.tensor") or 1
    notes = Notes(
        names=[name for group in groups for name in group],
        tensor=ranks,
        tied=state.tied,
        fused=fused_names(state.parameters) if ranks > 1 else [],
        rounded={name: own["weight"].dtype for name, own in state.parameters.items() if "master" in own},
    )
    pieces = [notes_piece(notes), *_model_pieces(state, job)]
    if not groups:
        return Planned(pieces)
    saved = numbered_states(_as_ranks_hold_it(state, notes.fused, ranks), groups)
    for number, (group, names) in enumerate(zip(saved["param_groups"], groups, strict=True)):
        group |= _settings(state, job, names, are_jobs, is_decayed=number == decayed_group(job))
    if job.native.get("optimizer", "").startswith("colossalai.") and not _is_gemini(job):
        # ColossalAI's own Adams count in an int. Gemini demands a tensor, and makes the int itself.
        for own in saved["state"].values():
            own |= {"step": state.progress.optimizer_step or 0} if "step" in own else {}
    pieces += _optimizer_pieces(saved)
    if job.native.get("is_written") or job.native.get("schedule_counts_steps", True):
        scheduler = _scheduler(state, job, saved["param_groups"])
        return Planned([*pieces, torch_files.piece("scheduler.pt", scheduler)])
    why = "the job's scheduler may not count optimizer steps, so no file is written for it"
    return Planned(pieces, [Omission("the schedule's position", why, True)])


def _is_gemini(job: JobFacts) -> bool:
    return job.native.get("plugin") == "GeminiPlugin"


def _model_pieces(state: RunState, job: JobFacts) -> list[Piece]:
    best = {name: slots.get("master", slots["weight"]) for name, slots in state.parameters.items()}
    # A pipeline's last stage looks for a tied head under its own name, which Gemini's strict load refuses.
    if not _is_gemini(job):
        best |= {name: best[first] for name, first in state.tied.items()}
    pieces = weights.pieces("model/pytorch_model.bin", best | state.buffers, always_index=True)
    return [*pieces, json_piece("model/config.json", dict(state.config))] if state.config else pieces


def _groups(state: RunState, job: JobFacts) -> tuple[list[list[str]], bool]:
    """The optimizer's groups, and whether they are the job's and not the source's."""
    trained = {name for name, slots in state.parameters.items() if slots.keys() - {"weight", "master"}}
    trained |= {name for group in state.groups for name in group.names}
    shapes = {
        name: slots["weight"].shape
        for name, slots in state.parameters.items()
        if name in trained or not trained
    }
    stated = None if state.keeps_groups else job_groups(shapes, job)
    members = [set(group.names) for group in state.groups]
    theirs = [[name for name in shapes if name in group] for group in members]
    if sum(map(len, theirs)) == len(shapes) and (not stated or _may_have_saved(state, job, stated)):
        return theirs, False
    return stated or [list(shapes)], True


def _may_have_saved(state: RunState, job: JobFacts, stated: Sequence[Sequence[str]]) -> bool:
    """Then the saved groups are the script's own, in an order and a number that the Plan does not keep."""
    if "groups" in job.native:
        return False  # the script has shown its own
    undecayed = {
        name for each in state.groups if not each.settings.get("weight_decay") for name in each.names
    }
    spared = {name for group in stated[1:] for name in group}
    return state.format.startswith("colossalai") and not job.native.get("is_written") and undecayed == spared


def _as_ranks_hold_it(state: RunState, fused: Sequence[str], ranks: int) -> RunState:
    parameters = dict(state.parameters)
    for name in fused:
        if parameters[name]["weight"].shape[-1] % (3 * ranks):
            raise mismatch(state.folder, f"{name} does not divide among the job's {ranks} tensor ranks")
        parameters[name] = {slot: by_rank(tensor, ranks) for slot, tensor in parameters[name].items()}
    return replace(state, parameters=parameters)


def _settings(
    state: RunState, job: JobFacts, names: Sequence[str], are_jobs: bool, is_decayed: bool
) -> dict[str, Any]:
    """Those of whoever made the groups come first. The current rate is always the state's."""
    own = (group for group in state.groups if not names or names[0] in group.names)
    source = next((group.settings for group in (*own, *state.groups)), {})
    settings: dict[str, Any] = (
        _SHARED_KEYS | _KEYS[str(state.optimizer)] | _stated(state.settings) | dict(source)
    )
    settings |= _stated(job.plan) if are_jobs else _stated(job.plan) | dict(source)
    if are_jobs and not is_decayed:
        settings["weight_decay"] = 0.0
    if state.optimizer == "adam":
        mode = job.plan.get("optimizer.decay_mode") or state.settings.get("optimizer.decay_mode")
        settings |= {"betas": tuple(settings["betas"]), "decoupled_weight_decay": mode != "coupled"}
    if "lr" not in settings and "initial_lr" in settings:
        settings["lr"] = settings["initial_lr"]
    return settings


def _stated(plan: Mapping[str, Any]) -> dict[str, Any]:
    settings = {key: plan.get(f"optimizer.{key}") for key in ("eps", "weight_decay", "momentum")}
    betas = plan.get("optimizer.beta1"), plan.get("optimizer.beta2")
    settings |= {"initial_lr": plan.get("optimizer.lr"), "betas": None if None in betas else betas}
    return {key: value for key, value in settings.items() if value is not None}


def _optimizer_pieces(saved: Mapping[str, Any]) -> list[Piece]:
    states = saved["state"]
    sizes = {n: sum(nbytes(own[key]) for key in own.keys() - {"step"}) for n, own in states.items()}
    runs = shards(sizes.items())
    files = {f"pytorch_optim-{count:05}-of-{len(runs):05}.bin": run for count, run in enumerate(runs, 1)}
    index = {
        "metadata": {"param_groups": _GROUP_FILE, "total_size": sum(sizes.values())},
        "weight_map": {str(number): file for file, run in files.items() for number in run},
    }
    return [
        *(torch_files.piece(f"optimizer/{file}", {n: states[n] for n in run}) for file, run in files.items()),
        torch_files.piece(f"optimizer/{_GROUP_FILE}", saved["param_groups"]),
        json_piece("optimizer/pytorch_optim.bin.index.json", index),
    ]


def _scheduler(state: RunState, job: JobFacts, groups: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Loading only updates the live scheduler's attributes, so the job's curve stays."""
    count = state.progress.schedule_step or 0
    saved: dict[str, Any] = {"last_epoch": count, "_step_count": count + 1, "lr_lambdas": []}
    if all("lr" in group for group in groups):
        saved["_last_lr"] = [group["lr"] for group in groups]
    if (first := job.native.get("first_stage")) is not None:
        # After its first stage, such a scheduler leaves the counting to an inner one.
        later = max(count - first, 0)
        inner = {"last_epoch": later, "_step_count": later + 1}
        saved |= {"last_epoch": count - later, "finished": count >= first, "after_scheduler_dict": inner}
    return saved
