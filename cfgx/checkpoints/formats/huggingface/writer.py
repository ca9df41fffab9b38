"""Plans a folder for `resume_from_checkpoint`, in the form of the job's engine, or for `from_pretrained`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ... import tensors
from ...fusing import described, fused
from ...notes import CONFIG
from ...pieces import Piece, Planned, json_piece
from ...positions import model_order, numbered_states
from ...state import JobFacts, LazyTensor, Omission, RunState
from ...storage import dcp, torch_files, weights
from ..deepspeed import writer as deepspeed
from ..deepspeed.files import LATEST_UNIVERSAL
from . import files
from .groups import is_sgd, release_of, settings_of, trainer_groups

_INTERVALS = {
    "logging_steps": "run.log_interval",
    "eval_steps": "run.eval_interval",
    "save_steps": "checkpoint.save_interval",
}
_GROWTH_INTERVAL = 2000  # that of torch's GradScaler


def plan(state: RunState, job: JobFacts) -> Planned:
    if state.weights_only:
        return Planned(_pretrained(state))
    major = release_of(job.release)[0]
    state = fused(state) if major >= 5 else state
    names = model_order(state.parameters, state.config, major) or list(state.parameters)
    state = replace(state, parameters={name: state.parameters[name] for name in names})
    planned = (
        _for_deepspeed(state, job) if job.native.get("engine") == "deepspeed" else _for_torch(state, job)
    )
    pieces = [*planned.pieces, _scheduler(state), _trainer_state(state, job)]
    return Planned(pieces, [*planned.omissions, *_lost_position(state, job)])


def _lost_position(state: RunState, job: JobFacts) -> list[Omission]:
    """A written train.py goes on from the samples. The stock Trainer skips a batch for each step."""
    step, samples, batch = state.progress.step, state.progress.samples, job.plan.get("batch.global")
    if job.native.get("is_written") or not (step and samples and batch) or step * batch == samples:
        return []
    why = f"the run has taken {samples} samples, and the Trainer skips {step} batches of {batch}"
    return [Omission("the data position", why, True)]


def _pretrained(state: RunState) -> list[Piece]:
    """Every release loads the names of Transformers 4."""
    held = {name: slots["weight"] for name, slots in state.parameters.items()}
    pieces = weights.pieces(files.WEIGHTS, held | state.buffers)
    if not state.config:
        return pieces
    # Transformers 5 casts the weights to the config's dtype.
    config = {key: value for key, value in state.config.items() if key != "dtype"}
    return [*pieces, json_piece(CONFIG, config | {"torch_dtype": next(iter(held.values())).dtype})]


def _for_deepspeed(state: RunState, job: JobFacts) -> Planned:
    """Where the groups of a user's model are not certain, the hook loads by name."""
    has_hook = job.native.get("has_hook")
    by_name = has_hook and not described(state.config)
    planned = deepspeed.plan(
        state, job, None if by_name else trainer_groups(state, list(state.parameters), job)
    )
    if has_hook or all(piece.path != LATEST_UNIVERSAL for piece in planned.pieces):
        return planned
    why = "it is a universal checkpoint: give the DeepSpeed config checkpoint.load_universal for this start"
    return planned._replace(omissions=[*planned.omissions, Omission("the ZeRO partitions", why)])


def _for_torch(state: RunState, job: JobFacts) -> Planned:
    """Under autocast and under FSDP, the model itself holds the fp32 weights."""
    held = {name: slots.get("master", slots["weight"]) for name, slots in state.parameters.items()}
    groups = trainer_groups(state, list(held), job)
    settings, omissions = settings_of(state, groups, job)
    numbered = numbered_states(state, groups)
    if job.native.get("engine") != "fsdp":
        for group, names, own in zip(numbered["param_groups"], groups, settings, strict=True):
            group.update(own, param_names=names)
        model = weights.pieces(files.WEIGHTS, held | state.buffers)
        return Planned(
            [*model, torch_files.piece(files.OPTIMIZER, numbered), *_scaler(state, job)], omissions
        )
    trained = [name for names in groups for name in names]
    optimizer = {
        "state": {
            name: numbered["state"].get(number) or _new_state(held[name], is_sgd(state, job), settings[0])
            for number, name in enumerate(trained)
        },
        "param_groups": [own | {"params": names} for names, own in zip(groups, settings, strict=True)],
    }
    whole = held | state.buffers | {name: held[first] for name, first in state.tied.items()}
    if job.native.get("shards_state"):
        pieces = _sharded(files.SHARDED_WEIGHTS, {"model": whole})
        pieces += _sharded(files.SHARDED_OPTIMIZER, {"optimizer": optimizer})
    else:
        pieces = [torch_files.piece(files.FSDP_WEIGHTS, whole, held.values())]
        pieces.append(torch_files.piece(files.FSDP_OPTIMIZER, optimizer))
    return Planned([*pieces, *_scaler(state, job)], omissions)


def _new_state(weight: LazyTensor, by_sgd: bool, settings: dict[str, Any]) -> dict[str, LazyTensor]:
    """FSDP refuses a trained parameter that has none."""
    zeros = tensors.zeros(weight.shape, "float32")
    if by_sgd:
        return {"momentum_buffer": zeros} if settings["momentum"] else {}
    return {"step": tensors.constant(0), "exp_avg": zeros, "exp_avg_sq": zeros}


def _sharded(folder: str, tree: dict[str, Any]) -> list[Piece]:
    """Flattened as torch does it: through dicts, and through the list of groups."""
    entries: dict[str, Any] = {}
    paths: dict[str, Sequence[str | int]] = {}

    def visit(path: tuple[str | int, ...], value: Any) -> None:
        if isinstance(value, dict) or path[-1:] == ("param_groups",):
            for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
                visit((*path, key), inner)
        else:
            flat = ".".join(map(str, path))
            entries[flat], paths[flat] = value, path

    visit((), tree)
    return dcp.pieces(folder, entries, paths)


def _scheduler(state: RunState) -> Piece:
    """The position alone, so the job keeps its own curve. Without this file no optimizer is loaded."""
    done = state.progress.schedule_step or 0
    return torch_files.piece(files.SCHEDULER, {"last_epoch": done, "_step_count": done + 1, "lr_lambdas": []})


def _scaler(state: RunState, job: JobFacts) -> list[Piece]:
    scale = state.progress.loss_scale
    if not scale or job.plan.get("precision.dtype", "fp16") != "fp16":
        return []
    saved = {
        "scale": float(scale.scale),
        "growth_factor": 2.0,
        "backoff_factor": 0.5,
        "growth_interval": _GROWTH_INTERVAL,
        "_growth_tracker": min(scale.good_steps or 0, _GROWTH_INTERVAL - 1),  # past it, it never grows
    }
    return [torch_files.piece(files.SCALER, saved)]


def _trainer_state(state: RunState, job: JobFacts) -> Piece:
    """Its intervals take the place of the job's arguments."""
    facts = {**state.settings, **job.plan}
    switches = ("training_stop", "epoch_stop", "save", "evaluate", "log")
    control = {"args": {f"should_{name}": False for name in switches}, "attributes": {}}
    saved = {
        "global_step": state.progress.step or 0,
        "train_batch_size": facts.get("batch.micro") or 8,
        **{name: facts[key] for name, key in _INTERVALS.items() if facts.get(key)},
        "stateful_callbacks": {"TrainerControl": control},
    }
    return json_piece(files.STATE, saved)
