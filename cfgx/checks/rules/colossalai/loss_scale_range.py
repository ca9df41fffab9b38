"""The fp16 loss scaler rejects its settings.

It needs `min_scale <= initial_scale <= max_scale`, a `growth_factor` above 1 and a `backoff_factor` between 0
and 1. `LowLevelZeroPlugin` starts at 2^32, so lowering `max_scale` alone fails. Lower `initial_scale` too.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules._colossalai.scaler import SCALER, scaler_faults
from cfgx.checks.rules.colossalai._examples import booster, example
from cfgx.checks.rules.colossalai._script import script_of
from cfgx.checks.subjects import Subject
from cfgx.translator.colossalai.layout import GEMINI, HYBRID, LOW_LEVEL, MOE


@job_rule(
    "error",
    example(booster("LowLevelZeroPlugin(initial_scale=1024, max_scale=65536)"), "initial_scale=1024, ", ""),
    settings=tuple(f"{plugin}.{name}" for plugin in (LOW_LEVEL, GEMINI, HYBRID) for name in SCALER),
)
def check(subject: Subject) -> Iterator[Problem]:
    script = script_of(subject)
    for plugin in script.plugins(LOW_LEVEL, GEMINI, HYBRID, MOE):
        if plugin["precision"] == "fp16" and script.trains:
            for names, message, hint in scaler_faults({name: plugin[name] for name in SCALER}):
                yield script.refusal(message, plugin.where(*names), hint, about=plugin.settings(*names))
