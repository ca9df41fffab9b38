"""A run's state as the target job takes it, with an `Omission` for each thing that does not carry over."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from . import tensors
from .errors import mismatch
from .fusing import unfused
from .identity import Difference, changed_settings, differences, padding_for, vocabulary_names, with_roles
from .positions import may_hide_buffers
from .recipe import for_own_script
from .state import JobFacts, LazyTensor, Omission, Progress, RunState, Slot

__all__ = ["Difference", "Fitted", "differences", "fit"]

_WEIGHTS_ALONE = "Use --weights-only to convert only the weights."
_DROPOUTS = ("model.hidden_dropout", "model.attention_dropout", "model.embedding_dropout")


class Fitted(NamedTuple):
    state: RunState
    copies: Mapping[str, LazyTensor]
    """Tied weights that were saved under a further name. Their values have yet to be compared."""


def fit(state: RunState, source_job: JobFacts, job: JobFacts, weights_only: bool = False) -> Fitted:
    recorded = state.settings
    told = {
        key: value
        for key, value in source_job.plan.items()
        if not (state.config and key.startswith("model."))
    }
    state = replace(state, config=state.config or source_job.config, settings=told | recorded)
    if found := differences(state, job):
        more = f" (and {len(found) - 1} more)" if found[1:] else ""
        hint = found[0].hint or "Give the checkpoint that this job's model saved."
        raise mismatch(state.folder, f"it does not match the job's model: {found[0].message}{more}", hint)
    omissions = [Omission(each.name, each.message, True) for each in changed_settings(state, job)]
    state = unfused(state, job.config)
    state, copies = with_roles(replace(state, config=job.config or state.config))
    state = _with_vocabulary(state, job)
    if weights_only:
        state = _weights_alone(state, job)
    else:
        state = for_own_script(_to_continue(state, job), source_job, job)
    return Fitted(replace(state, settings=recorded, omissions=[*state.omissions, *omissions]), copies)


def _with_vocabulary(state: RunState, job: JobFacts) -> RunState:
    names = vocabulary_names(state)
    if not (names and state.config):
        return state
    rows = state.parameters[names[0]]["weight"].shape[0]
    extra = padding_for(rows, job)
    state = replace(state, config={**state.config, "vocab_size": rows + extra})
    if not extra:
        return state
    padded = {
        name: {
            slot: tensors.pad_rows(tensor, rows + extra) for slot, tensor in state.parameters[name].items()
        }
        for name in names
    }
    why = (
        f"Megatron pads the vocabulary from {rows} to {rows + extra} rows. The new rows are zeros, and "
        "take part in the softmax, so the loss changes"
    )
    omissions = [*state.omissions, Omission("vocabulary padding", why, True)]
    return replace(state, parameters=state.parameters | padded, omissions=omissions)


def _weights_alone(state: RunState, job: JobFacts) -> RunState:
    best: Slot = "master" if job.plan.get("precision.dtype") == "fp32" else "weight"
    parameters: dict[str, dict[Slot, LazyTensor]] = {
        name: {"weight": slots.get(best, slots["weight"])} for name, slots in state.parameters.items()
    }
    left = Omission("optimizer state, masters and progress", "only the weights were asked for")
    alone = replace(state, parameters=parameters, optimizer=None, groups=[], progress=Progress())
    return replace(alone, omissions=[left], decoded={}, refusal=None, weights_only=True)


def _to_continue(state: RunState, job: JobFacts) -> RunState:
    if state.refusal:
        raise state.refusal
    for name, slots in state.parameters.items():
        for slot, tensor in slots.items():
            if tuple(tensor.shape) != tuple(slots["weight"].shape):
                shapes = f"{list(tensor.shape)}, and its weight {list(slots['weight'].shape)}"
                raise mismatch(state.folder, f"the {slot} of {name} has the shape {shapes}", _WEIGHTS_ALONE)
    # Other optimizers, such as LAMB, save their state under Adam's names.
    saved = state.settings.get("optimizer.name")
    saved = state.optimizer if saved in (None, "adam", "sgd") else saved
    wanted = job.plan.get("optimizer.name")
    if state.optimizer and wanted and wanted != saved:
        message = f"it holds the state of {saved}, and the job's optimizer is {wanted}"
        raise mismatch(state.folder, message, _WEIGHTS_ALONE)
    counted = replace(state, progress=_counted(state))
    omissions = list(state.omissions)
    for word, omission in _not_carried(state, job):
        if not any(word in each.what.lower() for each in state.omissions):  # the reader knows better why
            omissions.append(omission)
    return replace(counted, omissions=omissions)


def _counted(state: RunState) -> Progress:
    """The counts differ only by the steps that an overflow skipped, so one stands in for another."""
    step, updates, schedule, samples, scale = state.progress
    step = _first_known(step, updates, schedule)
    schedule = _first_known(schedule, updates, step)
    if state.optimizer:
        updates = _first_known(updates, step)
    facts = state.settings
    if samples is None and step is not None and facts.get("batch.global") and not facts.get("batch.ramp"):
        samples = step * facts["batch.global"]
    return Progress(step, updates, schedule, samples, scale)


def _first_known(*counts: int | None) -> int | None:
    return next((count for count in counts if count is not None), None)


def _not_carried(state: RunState, job: JobFacts) -> Iterator[tuple[str, Omission]]:
    """Each after a word by which to tell that the reader has said it already."""
    progress, is_fp16 = state.progress, job.plan.get("precision.dtype") == "fp16"
    bare = [name for name, slots in state.parameters.items() if slots.keys() <= {"weight", "master"}]
    if state.optimizer is None:
        yield (
            "optimizer",
            Omission(
                "optimizer state", "the source did not save it, so it starts from its initial value", True
            ),
        )
    elif bare and len(bare) < len(state.parameters):
        names = bare[0] + (f" and {len(bare) - 1} more" if bare[1:] else "")
        is_trained = bool(job.config) and job.plan.get("objective.trained", "all") == "all"
        why = "the source has none, as for a frozen parameter"
        if may_hide_buffers(state):
            why = "the source has none, as for a buffer or a frozen parameter, which it saves alike"
        why += ", and the job trains all parameters" if is_trained else "; keep frozen what was frozen"
        yield bare[0].lower(), Omission(f"optimizer state of {names}", why, is_trained)
    if progress.step is None:
        if _first_known(progress.optimizer_step, progress.schedule_step) is None:
            why = "the source did not save it, so the schedule and the data start from the beginning"
            yield "step", Omission("step", why, True)
        else:
            why = "the source did not save it; it is taken from the count of updates"
            yield "step", Omission("step", why + ", which lacks those that overflowed" * is_fp16, is_fp16)
    if is_fp16 and not progress.loss_scale:
        yield (
            "loss scale",
            Omission("loss scale", "the source has none, so it starts at the job's initial value"),
        )
    if progress.loss_scale and job.plan.get("precision.dtype") in ("fp32", "bf16"):
        yield "loss scale", Omission("loss scale", "the job does not train in fp16")
    if any(job.plan.get(key) for key in _DROPOUTS):
        yield "random", Omission("random state", "dropout uses different random masks from here on")
    is_half = any(slots["weight"].dtype in ("float16", "bfloat16") for slots in state.parameters.values())
    has_masters = any("master" in slots for slots in state.parameters.values())
    if is_half and not has_masters and job.plan.get("precision.weights") != "half":
        yield "master", Omission("fp32 masters", "the source has none, so they start from the 16-bit weights")
