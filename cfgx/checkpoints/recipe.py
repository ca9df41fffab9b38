"""The optimizer's groups and rates for a user's own script, where saved groups replace the live ones.

`JobFacts.native["groups"]` is there where a script builds the groups. It has:

- `count`: how many there are, or None if they are out of sight;
- `code`: what builds them, to tell whether two jobs have the same;
- `are_plain`: they are one group, or a decayed and a spared one, with one rate;
- `spared_first`: the spared one comes first.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from .errors import mismatch
from .state import JobFacts, Omission, RunState


def for_own_script(state: RunState, source_job: JobFacts, job: JobFacts) -> RunState:
    """A written job loads by name and sets its own rate, and Megatron's writer takes all from the job."""
    is_written = job.native.get("has_hook") or (job.dialect == "colossalai" and job.native.get("is_written"))
    if not state.groups or job.dialect in (None, "megatron") or is_written:
        return state
    own = job.native.get("groups")
    are_same = bool(own) and own == source_job.native.get("groups")
    are_plain = not own or own["are_plain"]
    if own and not are_plain:
        state = replace(state, keeps_groups=True)
        if not are_same or own["count"] not in (None, len(state.groups)):
            state = _with_sources_groups(state, job, own["count"])
    has_one_rate = are_plain and len({group.settings.get("lr") for group in state.groups}) == 1
    if (are_same or has_one_rate) and _have_same_curve(source_job, job):
        return state
    if are_plain and _knows_curve(job) and state.progress.schedule_step is not None:
        rates = {"lr": _rate(job, state.progress.schedule_step), "initial_lr": job.plan["optimizer.lr"]}
        return replace(state, groups=[g._replace(settings={**g.settings, **rates}) for g in state.groups])
    why = (
        "cfgx cannot determine the job's learning rate at this step, so the next step uses the source's. A "
        "scheduler that computes from the previous learning rate, as CosineAnnealingLR does, stays off its "
        "curve"
    )
    return replace(state, omissions=[*state.omissions, Omission("the learning rate", why, True)])


def _with_sources_groups(state: RunState, job: JobFacts, count: int | None) -> RunState:
    is_deepspeed = "deepspeed" in (job.dialect, job.native.get("engine"))
    if is_deepspeed and job.plan.get("sharding.stage") != 0:
        return state  # a universal checkpoint loads by name
    saved = len(state.groups)
    if count not in (None, saved):
        message = (
            f"the job builds {count} parameter groups by a rule of its own, and the checkpoint has {saved}"
        )
        hint = (
            "Give the job one parameter group, or two with the same learning rate: one with weight decay "
            "and one without. Use --weights-only to convert only the weights."
        )
        raise mismatch(state.folder, message, hint)
    why = (
        f"cfgx cannot determine which parameters are in the job's groups, so it wrote the source's {saved}. "
        "States load by position, so the job must build the same groups in the same order"
    )
    return replace(state, omissions=[*state.omissions, Omission("the parameter groups", why, True)])


def _schedule(job: JobFacts) -> dict[str, Any]:
    prefix = "schedule."
    return {key.removeprefix(prefix): value for key, value in job.plan.items() if key.startswith(prefix)}


def _knows_curve(job: JobFacts) -> bool:
    is_stated = job.plan.keys() >= {"optimizer.lr", "schedule.decay"}
    return is_stated and not any(key.startswith("schedule.") for key in job.unknown)


def _have_same_curve(one: JobFacts, other: JobFacts) -> bool:
    """What is unknown of it counts as equal only within one framework."""
    first, second = ((_schedule(job), job.plan.get("optimizer.lr")) for job in (one, other))
    return first == second and (one.dialect == other.dialect or (_knows_curve(one) and _knows_curve(other)))


def _rate(job: JobFacts, step: int) -> float:
    from cfgx.schemas.schedule import Schedule  # it needs pydantic, as DeepSpeed and ColossalAI do

    return Schedule.model_construct(**_schedule(job)).rate(step, job.plan["optimizer.lr"])
