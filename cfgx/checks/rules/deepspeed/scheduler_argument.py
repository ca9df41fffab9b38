"""`scheduler.params` lacks an argument that the scheduler needs, or has one that it cannot take.

Each type has its own arguments: `WarmupLR` has no `total_num_steps`, and `WarmupCosineLR` takes ratios where
the others take `warmup_min_lr` and `warmup_max_lr`. Since 0.19.3 `warmup_num_steps` must be a whole number
above 0.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.deepspeed._config import DeepSpeedView, on_config
from cfgx.checks.rules.deepspeed._examples import ADAMW, configs, section
from cfgx.checks.rules.deepspeed._sections import (
    BuiltClass,
    built_class,
    is_number,
    is_settled,
    stray_arguments,
)
from cfgx.frameworks.deepspeed import (
    CHECKS_CYCLE_STEPS,
    CHECKS_RANGE_TEST_STEPS,
    CHECKS_WARMUP_STEPS,
    WARMUP_PEAK_IS_OPTIMIZER_RATE,
)
from cfgx.translator.ds_config.meaning import as_number

_COUNTS = {"warmup_num_steps": CHECKS_WARMUP_STEPS, "lr_range_test_step_size": CHECKS_RANGE_TEST_STEPS}
_FOR_EACH_GROUP = ("warmup_min_lr", "warmup_max_lr", "cycle_min_lr", "cycle_max_lr", "lr_range_test_min_lr")
_SIZES = ("total_num_steps", "cos_min_ratio", "warmup_min_ratio")
_STEPS = {"total_num_steps": 5000, "warmup_type": "linear"}


@job_rule(
    "error",
    configs(
        ADAMW | section("scheduler", "WarmupCosineLR", warmup_max_lr=0.0001, **_STEPS),
        ADAMW | section("scheduler", "WarmupCosineLR", **_STEPS),
    ),
    settings=("scheduler.params",),
)
@on_config
def check(view: DeepSpeedView) -> Iterator[Problem]:
    built = built_class(view, "scheduler")
    if built is None:
        return
    yield from stray_arguments(view, "scheduler", built)
    required = [name for name, key in built.arguments.items() if "required" in key.marks]
    for path in [f"scheduler.params.{name}" for name in required] or ["scheduler.params"]:
        if view.lacks(path):
            message = f"scheduler.type {view.built('scheduler')} needs {path}"
            yield Problem(
                message,
                view.where("scheduler.params", "scheduler"),
                "Add it.",
                severity=view.error_if_pinned,
                about=("scheduler.type", path),
            )
    for name, entry in view.under("scheduler.params").items():
        if (
            name in built.arguments
            and is_settled(entry)
            and (wanted := _wanted(view, built, name, entry.value))
        ):
            message = f"{entry.name} is {entry.shown}, but {built.label} needs {wanted}"
            yield Problem(
                message, entry.position, f"Use {wanted}.", severity=view.error_if_pinned, about=(entry.name,)
            )


def _wanted(view: DeepSpeedView, built: BuiltClass, name: str, value: Any) -> str | None:
    if name in _COUNTS and view.holds(_COUNTS[name]):
        return None if isinstance(value, int) and value > 0 else "a whole number above 0"
    if name == "cycle_first_step_size":
        return (
            None if (as_number(value) or 0) > 0 or not view.holds(CHECKS_CYCLE_STEPS) else "a number above 0"
        )
    if name == "warmup_type":
        return '"log" or "linear"' if isinstance(value, list | dict) else None
    if name in _FOR_EACH_GROUP:
        is_default = value is None and name == "warmup_max_lr" and view.holds(WARMUP_PEAK_IS_OPTIMIZER_RATE)
        if is_default or (isinstance(value, list | tuple) and value):
            return None
    return "a number" if name in (*_FOR_EACH_GROUP, *_SIZES, *_COUNTS) and not is_number(value) else None
