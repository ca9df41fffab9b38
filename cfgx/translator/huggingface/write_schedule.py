"""The run's length, and the schedule: the Trainer's or DeepSpeed's where one is exact, else a function."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from cfgx.base.values import Table, Unknown
from cfgx.frameworks import transformers
from cfgx.schemas.keys import schema
from cfgx.schemas.plan import Plan
from cfgx.schemas.schedule import Schedule
from cfgx.translator.comparison import first_different_step
from cfgx.translator.draft import Draft
from cfgx.translator.ds_config.meaning import AUTO
from cfgx.translator.ds_config.section_writer import scheduler_section
from cfgx.translator.huggingface import SCHEMA, entry_code
from cfgx.translator.huggingface.schedules import WSD_DECAYS, TrainerCurve
from cfgx.translator.huggingface.script import TrainerScript
from cfgx.translator.ledger import plain
from cfgx.translator.pytorch import curve_code
from cfgx.translator.pytorch.curves.deepspeed import differs_from_latest
from cfgx.translator.pytorch.module import WrittenModule

_GROUP = "SCHEDULE"
Candidate = tuple[str, int, dict[str, Any]]
"""A schedule's type, its warm-up and its further arguments."""


def write_length(script: TrainerScript) -> None:
    output, run = script.output, script.plan.run
    if run.steps is None and "run.epochs" in output.reading.origins:
        script.put(_GROUP, "num_train_epochs", "run.epochs", "EPOCHS")
        output.exact("run.steps", "--num_train_epochs")
    else:
        script.put(_GROUP, "max_steps", "run.steps", "TRAIN_STEPS")
        output.exact("run.epochs", "--max_steps")
    if run.steps == 0:
        output.changed("run.steps", "--max_steps", "the Trainer cannot run for no steps")
    if run.seed is not None and not 0 <= run.seed < 2**32:
        output.equivalent(
            "run.seed", None, "NumPy rejects this seed, so 42 is used, which gives different random numbers"
        )
    elif "run.seed" in output.reading.origins:
        script.put("OTHER", "seed", "run.seed")
        if run.seed is not None and script.source is None:
            output.equivalent(
                "run.seed", "--seed", "the same seed gives different random numbers in this framework"
            )


def write_schedule(script: TrainerScript, module: WrittenModule, config: dict[str, Any] | None) -> None:
    output, plan = script.output, script.plan
    if _keep_own(script, config):
        return
    if plan.optimizer.lr is not None and not output.reading.unknown_keys("schedule."):
        for name, warmup, keywords in _candidates(script, plan.schedule):
            if _gives_the_curve(script, name, warmup, keywords):
                _write_candidate(script, name, warmup, keywords)
                return
        if config is not None and _write_section(script, config):
            return
    if output.native and _write_nearest(script):
        return
    if curve_code.is_writable(module) and plan.optimizer.lr != 0 and not output.native:
        module.gap()
        module.setting(curve_code.PEAK, "optimizer.lr", "keep it equal to --learning_rate")
        curve_code.write_curve(module)
        script.methods.append(entry_code.SCHEDULER)
        output.exact("schedule", f"{entry_code.FILE}: {curve_code.FUNCTION}()")
        script.put("OPTIMIZER", "learning_rate", "optimizer.lr")
        return
    key = next(iter(output.reading.unknown_keys("schedule.")), None)
    for name in ("lr_scheduler_type", "warmup_steps"):
        script.add(_GROUP, name, script.required(name, key))
    output.exact("schedule", "--lr_scheduler_type", "it is a required input of the converted job")
    if output.native and curve_code.is_writable(module):
        from cfgx.translator.nearest_curve import settle_unmeasured

        settle_unmeasured(output, "--lr_scheduler_type")


def _write_candidate(script: TrainerScript, name: str, warmup: int, keywords: dict[str, Any]) -> None:
    script.add(_GROUP, "lr_scheduler_type", name, keys="schedule")
    if warmup:
        script.add(_GROUP, "warmup_steps", warmup, keys=("schedule.warmup_end", "schedule.decay_start"))
    if keywords:
        script.add(_GROUP, "lr_scheduler_kwargs", keywords, keys="schedule.min_lr")


def _write_nearest(script: TrainerScript) -> bool:
    """For `--native`. False where the job's curve is not wholly known."""
    from cfgx.translator.nearest_curve import nearest, outlines, settle_nearest

    output, plan = script.output, script.plan
    if not plan.optimizer.lr or output.reading.unknown_keys("schedule."):
        return False
    shapes = [
        Schedule.model_construct(
            warmup="linear",
            warmup_end=outline.warmup,
            decay=decay,
            decay_start=outline.start,
            decay_end=outline.end,
            min_lr=outline.floor,
            power=plan.schedule.power if decay == "polynomial" else None,
        )
        for outline in outlines(plan)
        for decay in dict.fromkeys((plan.schedule.decay, "linear", "cosine"))
    ]
    candidates = {repr(each): each for shape in shapes for each in _candidates(script, shape)}
    curves = [(each, trial.schedule) for each in candidates.values() if (trial := _trial(script, *each))]
    chosen, curve = nearest(plan, curves)
    _write_candidate(script, *chosen)
    settle_nearest(output, curve, "--lr_scheduler_type")
    return True


def _keep_own(script: TrainerScript, config: dict[str, Any] | None) -> bool:
    """A Trainer source's own schedule, which also holds where the data decides the number of steps."""
    source, output = script.source, script.output
    origins = output.reading.origins
    if source is None or any(o.kind == "given" for key, o in origins.items() if key.startswith("schedule.")):
        return False
    if (
        source.front_end is not None
        and output.reading.is_run_by_front_end
        and source.front_end.shapes_schedule()
    ):
        return False
    engine = script.job.deepspeed if script.job else None
    section = engine.filling.original.get("scheduler") if engine else None
    if isinstance(section, Table) and "type" in section:
        if config is None or not _is_known(section):
            return False
        # The output is for the latest DeepSpeed. A curve that is not wholly known can only be kept.
        dated = differs_from_latest(section, output.reading.releases.get("deepspeed"))
        if dated and not output.reading.unknown_keys("schedule."):
            return False
        config["scheduler"] = plain(section)
        output.exact("schedule", "scheduler")
    else:
        chosen, keywords = source["lr_scheduler_type"], source.value("lr_scheduler_kwargs")
        keywords = {} if keywords is None else keywords
        if "schedule.decay" not in chosen.keys or not _is_offered(script, chosen.value, keywords):
            return False
        fails = config is not None and _asks_for_peak(script, chosen.value, keywords)
        if fails and not output.reading.unknown_keys("schedule."):
            return False
        from_floor = transformers.WSD_WARMS_UP_FROM_FLOOR.holds_in
        if chosen.value == "warmup_stable_decay" and from_floor(source.release) != from_floor(output.release):
            return False
        script.add(_GROUP, "lr_scheduler_type", chosen.value, keys="schedule")
        if keywords:
            script.keep(_GROUP, "lr_scheduler_kwargs")
    count = source.value("warmup_steps")
    share = count if isinstance(count, float) and count < 1 else None
    if count == 0:
        share = source.value("warmup_ratio")
    if isinstance(count, Unknown) or isinstance(share, Unknown):
        script.add(_GROUP, "warmup_steps", script.required("warmup_steps", "schedule.warmup_end"))
    elif share:
        name = (
            "warmup_steps"
            if transformers.WARMUP_STEPS_TAKES_SHARE.holds_in(output.release)
            else "warmup_ratio"
        )
        script.add(_GROUP, name, min(share, 1 - 1e-12) if name == "warmup_steps" else share)
    elif count:
        script.add(_GROUP, "warmup_steps", int(count))
    return True


def _asks_for_peak(script: TrainerScript, name: Any, keywords: dict[str, Any]) -> bool:
    """Whether the schedule reads `optimizer.defaults`, which DeepSpeed's wrappers do not have."""
    is_wrapped = transformers.PREPARES_BEFORE_SCHEDULER.holds_in(script.output.release)
    return is_wrapped and (name == "polynomial" or "min_lr" in keywords)


def _is_known(value: Any) -> bool:
    return all(map(_is_known, value.values())) if isinstance(value, dict) else not isinstance(value, Unknown)


def _is_offered(script: TrainerScript, name: Any, keywords: Any) -> bool:
    choices = schema(SCHEMA)["lr_scheduler_type"].at(script.output.release).choices
    return (
        name in choices
        and isinstance(keywords, dict)
        and all(script.offers(f"lr_scheduler_kwargs.{name}.{keyword}") for keyword in keywords)
    )


def _candidates(script: TrainerScript, schedule: Schedule) -> Iterator[Candidate]:
    peak = script.plan.optimizer.lr or 1
    warmup = 0 if schedule.warmup == "none" else max(0, round(schedule.warmup_end or 0))
    floor, start, end = schedule.min_lr or 0, round(schedule.decay_start or 0), round(schedule.decay_end or 0)
    share, on_deepspeed = float(f"{floor / peak:.12g}"), script.has("deepspeed")  # see _asks_for_peak
    yield ("constant_with_warmup" if warmup else "constant"), warmup, {}
    if schedule.decay in ("linear", "cosine", "inverse-sqrt"):
        yield schedule.decay.replace("-", "_"), warmup, {}
    if schedule.decay == "cosine":
        lowest = {"min_lr_rate": share} if on_deepspeed else {"min_lr": floor}
        yield "cosine_with_min_lr", warmup, lowest
        yield "cosine_warmup_with_min_lr", warmup + bool(warmup), lowest
    is_falling = floor < (script.plan.optimizer.lr or 0)
    if schedule.decay in ("linear", "polynomial") and is_falling and not on_deepspeed:
        yield "polynomial", warmup, {"lr_end": floor, "power": schedule.power or 1.0}
    for name, shape in WSD_DECAYS.items():
        if shape == schedule.decay and warmup <= start < end:
            lengths = {"num_stable_steps": start - warmup, "num_decay_steps": end - start}
            ratio = {"min_lr_ratio": share} if floor else {}
            yield "warmup_stable_decay", warmup, lengths | {"decay_type": name} | ratio


def _gives_the_curve(script: TrainerScript, name: str, warmup: int, keywords: dict[str, Any]) -> bool:
    trial = _trial(script, name, warmup, keywords)
    return trial is not None and first_different_step(script.plan, trial) is None


def _trial(script: TrainerScript, name: str, warmup: int, keywords: dict[str, Any]) -> Plan | None:
    if not _is_offered(script, name, keywords):
        return None
    plan, trial, values = script.plan, Draft(SCHEMA, {}, None), Table()
    trial.release = script.output.release
    trial.put("optimizer.lr", plan.optimizer.lr)
    trial.put("run.steps", Unknown("the length is not known") if plan.run.steps is None else plan.run.steps)
    values.update(keywords)
    TrainerCurve(trial, trial.state("type", name, None), warmup, (), values).read()
    is_open = any(o.kind == "unknown" for key, o in trial.origins.items() if key.startswith("schedule."))
    return None if is_open else trial.plan


def _write_section(script: TrainerScript, config: dict[str, Any]) -> bool:
    """The Trainer holds the section to its own length and warm-up, so those must be the same."""
    steps, section = script.plan.run.steps, scheduler_section(script.output)
    if section is None or section["params"].get("total_num_steps", steps) != steps:
        return False
    params = section["params"]
    script.add(_GROUP, "warmup_steps", params["warmup_num_steps"])
    params.update(
        {name: AUTO for name in ("warmup_max_lr", "warmup_num_steps", "total_num_steps") if name in params}
    )
    config["scheduler"] = section
    return True
