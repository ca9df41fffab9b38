"""What every reading ends with: the arithmetic solved, the gaps named, and each setting accounted for."""

from __future__ import annotations

from typing import Any

from cfgx.base.values import Unknown
from cfgx.job.job import Job
from cfgx.schemas.keys import Key, schema
from cfgx.schemas.plan import KEYS
from cfgx.schemas.plan_keys import NEUTRAL
from cfgx.translator.arithmetic import solve_batch
from cfgx.translator.draft import Draft
from cfgx.translator.reading import DialectJob, Reading, Role, Setting

# Every job has these, so one that a reader did not find is unknown.
_ALWAYS = {
    "precision.dtype": "the job does not state its precision",
    "optimizer.name": "the optimizer is built elsewhere",
    "optimizer.lr": "the optimizer is built elsewhere",
    "optimizer.weight_decay": "the optimizer is built elsewhere",
    "optimizer.clip_norm": "the job does not show whether gradients are clipped",
    "schedule.warmup": "the learning-rate schedule is built elsewhere",
    "schedule.decay": "the learning-rate schedule is built elsewhere",
    "run.steps": "the job does not say how many optimizer steps it runs",
}
# What a choice brings with it. These matter where the choice came from `--set`.
_NEEDS: dict[tuple[str, object], tuple[str, ...]] = {
    ("optimizer.name", "adam"): ("beta1", "beta2", "eps", "decay_mode", "no_decay"),
    ("optimizer.name", "sgd"): ("momentum", "no_decay"),
    **{("schedule.warmup", shape): ("warmup_end",) for shape in ("linear", "log", "cosine")},
    **{("schedule.decay", shape): ("decay_end",) for shape in ("linear", "cosine", "halving", "sqrt")},
    ("schedule.decay", "polynomial"): ("decay_end", "power"),
    ("schedule.decay", "inverse-sqrt"): ("decay_start",),
    ("schedule.decay", "milestones"): ("milestones", "gamma"),
    ("schedule.decay", "staircase"): ("period", "gamma"),
}
# Of the data settings, these change what is learned from the same tokens.
_MASKS = (
    "--dataloader-inter-document-masking",
    "--eod-mask-loss",
    "--reset-attention-mask",
    "--reset-position-ids",
    "--answer-loss-only",
)


def finish(draft: Draft, job: Job, found: DialectJob | dict[str, Any]) -> Reading:
    for key, value in NEUTRAL.items():
        if not draft.has(key):
            draft.put(key, value)
    solve_batch(draft)
    _name_gaps(draft)
    for setting in draft.settings.values():
        if setting.stated and setting.role is None and not setting.keys:
            if setting.note:  # something else took over what it fed
                draft.mark(setting, "inert", setting.note)
            else:
                _classify(draft, setting)
    origins = {key: draft.origins[key] for key in KEYS if key in draft.origins}
    settings = list(draft.settings.values())
    return Reading(
        draft.dialect,
        draft.release,
        job.source.path,
        draft.plan,
        origins,
        settings,
        draft.findings,
        DialectJob(driver_input=found) if isinstance(found, dict) else found,
        draft.releases,
        draft.consistent,
        job,
        draft.parts,
    )


def _name_gaps(draft: Draft) -> None:
    for key, reason in _ALWAYS.items():
        if not draft.has(key):
            draft.put(key, Unknown(reason))
    for (key, choice), needs in _NEEDS.items():
        if draft.plan.get(key) == choice:
            for need in (f"{key.partition('.')[0]}.{name}" for name in needs):
                if not draft.has(need):
                    draft.put(need, Unknown(f"{key} is {choice}, and the job does not state {need}"))
    if draft.plan.schedule.decay not in (None, "constant", "milestones") and not draft.has(
        "schedule.decay_start"
    ):
        draft.put(
            "schedule.decay_start",
            draft.get("schedule.warmup_end") if draft.has("schedule.warmup_end") else 0,
            how="the end of warm-up",
        )


def _classify(draft: Draft, setting: Setting) -> None:
    table = schema(setting.schema)
    key = table.get(setting.schema_key)
    if key is None:
        suggestion = table.suggest(setting.schema_key)
        hint = f"Did you mean {suggestion}?" if suggestion else "If it affects training, port it by hand."
        message = f"{setting.name} is not a setting of {setting.schema}"
        draft.mark(setting, "unknown", f"not a setting of {setting.schema}")
        draft.report("warning", "unknown-setting", message, setting.position, hint)
    else:
        release = draft.release if setting.schema == draft.dialect else None
        draft.mark(setting, *_role(setting, key.at(release)))


def _role(setting: Setting, key: Key) -> tuple[Role, str]:
    value = tuple(setting.value) if isinstance(setting.value, list) else setting.value
    if "ignored" in key.marks:
        return "inert", "accepted, and never read"
    if key.name in _MASKS:
        return "data", key.topic
    if key.affects == "neither" or key.topic in ("data", "checkpoint"):
        return "outside", key.topic
    if (
        key.nargs != 0
        and not isinstance(value, Unknown)
        and value == key.default
        and "required" not in key.marks
    ):
        return "default", "restates the default"
    if key.affects == "speed":
        return "speed", key.topic
    return ("model", key.topic) if key.topic in ("model", "moe") else ("training", key.topic)
