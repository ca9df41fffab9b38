"""What every reading ends with: the arithmetic solved, the gaps named, and each setting accounted for."""

from __future__ import annotations

from cfgx.base.values import Unknown
from cfgx.job.job import Job
from cfgx.schemas.key_types import PlanKey
from cfgx.schemas.keys import Key, schema
from cfgx.schemas.plan import FIELDS, KEYS
from cfgx.schemas.plan_keys import NEUTRAL
from cfgx.translator.arithmetic import compute, solve_batch
from cfgx.translator.data import BLENDS, is_megatron_data
from cfgx.translator.draft import Draft
from cfgx.translator.reading import DialectJob, Reading, Role, Setting
from cfgx.translator.strays import StraySetting

# What a choice brings with it. These matter where the choice came from `--set`.
_NEEDS: dict[PlanKey, dict[str, tuple[PlanKey, ...]]] = {
    "optimizer.name": {
        "adam": (
            "optimizer.beta1",
            "optimizer.beta2",
            "optimizer.eps",
            "optimizer.decay_mode",
            "optimizer.no_decay",
        ),
        "sgd": ("optimizer.momentum", "optimizer.no_decay"),
    },
    "schedule.warmup": dict.fromkeys(("linear", "log", "cosine"), ("schedule.warmup_end",)),
    "schedule.decay": {
        **dict.fromkeys(("linear", "cosine", "halving", "sqrt"), ("schedule.decay_end",)),
        "polynomial": ("schedule.decay_end", "schedule.power"),
        "inverse-sqrt": ("schedule.decay_start",),
        "milestones": ("schedule.milestones", "schedule.gamma"),
        "staircase": ("schedule.period", "schedule.gamma"),
    },
}


def finish(draft: Draft, job: Job, dialect_job: DialectJob) -> Reading:
    for key, value in NEUTRAL.items():
        if not draft.has(key):
            draft.put(key, value)
    solve_batch(draft)
    _complete_data(draft)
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
        draft.architecture,
        origins,
        settings,
        draft.findings,
        dialect_job,
        draft.releases,
        draft.consistent,
        job,
    )


def _complete_data(draft: Draft) -> None:
    """What follows from the layout, and what a kind of data from `--set` needs or has no use for."""
    data = draft.plan.data
    if data.order in ("reshuffled", "sharded") and not draft.has("data.order_cut"):
        cut = compute(lambda *sizes: sizes, draft.get("batch.micro"), draft.get("parallel.data"))
        draft.put("data.order_cut", cut, how="the job's own layout")
    if data.kind == "mock":
        for key in (*BLENDS, "data.blend_file", "data.split", "data.surplus"):
            draft.plan.set(key, None)
            draft.origins.pop(key, None)
    elif data.kind == "indexed" and not draft.has("data.blend") and not draft.has("data.blend_file"):
        draft.put("data.blend", Unknown("the job does not say where its data is"))
    if is_megatron_data(draft.plan) and not draft.has("data.seed"):
        draft.put("data.seed", draft.get("run.seed"), how="the run's seed")


def _name_gaps(draft: Draft) -> None:
    for key, field in FIELDS.items():
        if field.properties.if_missing and not draft.has(key):
            draft.put(key, Unknown(field.properties.if_missing))
    for key, needs in _NEEDS.items():
        choice = draft.plan.get(key)
        for need in needs.get(choice, ()):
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
        setting.stray = StraySetting(suggestion)
        draft.mark(setting, "unknown", f"not a setting of {setting.schema}")
        draft.report("warning", "unknown-setting", message, setting.position, hint, about=(setting.name,))
    else:
        release = draft.release if setting.schema == draft.dialect else None
        key = key.at(release)
        starts_from = key.topic == "checkpoint" and key.affects == "training"
        role, note = _role(setting, key)
        if role == "data" and is_megatron_data(draft.plan):
            role, note = "training", "it may change the samples, and the output's dataset does not support it"
        draft.mark(setting, role, note, topic="state" if starts_from else key.topic)


def _role(setting: Setting, key: Key) -> tuple[Role, str]:
    value = tuple(setting.value) if isinstance(setting.value, list) else setting.value
    if "ignored" in key.marks:
        return "inert", "the framework accepts it, but never reads it"
    is_default = (
        key.nargs != 0
        and not isinstance(value, Unknown)
        and value == key.default
        and "required" not in key.marks
    )
    if key.topic == "data" and key.affects == "training" and not is_default:
        return "data", ""
    if key.affects == "neither" or key.topic in ("data", "checkpoint"):
        return "outside", ""
    if is_default:
        return "default", "it has the default value"
    if key.affects == "speed":
        return "speed", ""
    if key.topic == "model" and "convention" in key.marks:
        return "own", ""
    return "model" if key.topic in ("model", "moe") else "training", ""
