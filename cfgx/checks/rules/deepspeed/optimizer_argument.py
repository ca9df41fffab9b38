"""`optimizer.params` has an argument that the optimizer's class does not take, or a value that it cannot use.

DeepSpeed passes `params` to the constructor unchanged. Which class that is depends on the rest of the config:
`Adam` is `FusedAdam`, `DeepSpeedCPUAdam` under offload, and torch's with `torch_adam`. These classes take
different arguments. Remove the argument, or correct its value.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.deepspeed._config import DeepSpeedView, on_config
from cfgx.checks.rules.deepspeed._examples import configs, section
from cfgx.checks.rules.deepspeed._sections import (
    BuiltClass,
    built_class,
    is_number,
    is_settled,
    stray_arguments,
)
from cfgx.frameworks.deepspeed import CPU_ADAM_REFUSES_AMSGRAD
from cfgx.translator.ds_config.meaning import as_number

_NUMBERS = ("lr", "eps", "weight_decay", "momentum", "alpha")


@job_rule(
    "error",
    configs(section("optimizer", "AdamW", weight_deacy=0.1), section("optimizer", "AdamW", weight_decay=0.1)),
    settings=("optimizer.params",),
    fixable=True,
)
@on_config
def check(view: DeepSpeedView) -> Iterator[Problem]:
    built = built_class(view, "optimizer")
    if built is None:
        return
    yield from stray_arguments(view, "optimizer", built)
    for name, entry in view.under("optimizer.params").items():
        if (
            name in built.arguments
            and is_settled(entry)
            and (wanted := _wanted(view, built, name, entry.value))
        ):
            number = as_number(entry.value) if isinstance(entry.value, str) and name in _NUMBERS else None
            yield Problem(
                f"{entry.name} is {entry.shown}, but {built.label} needs {wanted}",
                entry.position,
                f"Use {wanted}.",
                entry.unquoted(number) if number is not None and 0 <= number < math.inf else (),
                view.error_if_pinned,
                about=(entry.name,),
            )


def _wanted(view: DeepSpeedView, built: BuiltClass, name: str, value: Any) -> str | None:
    if name in _NUMBERS and isinstance(built.arguments[name].default, int | float):
        if not is_number(value):
            return "a number"
        return "0 or more" if built.is_torch and value < 0 else None
    if name == "betas":
        if not isinstance(value, list | tuple) or len(value) != 2 or not all(map(is_number, value)):
            return "a list of two numbers"
        return (
            "two numbers from 0 to below 1" if built.is_torch and not all(0 <= b < 1 for b in value) else None
        )
    lacks_amsgrad = built.label.startswith("Fused") or (
        built.label == "DeepSpeedCPUAdam" and view.holds(CPU_ADAM_REFUSES_AMSGRAD)
    )
    return "false, or torch_adam" if name == "amsgrad" and value and lacks_amsgrad else None
