"""The warm-up is logarithmic, because `warmup_type` is not `"linear"`.

That is the default, and also what an unknown `warmup_type` becomes. The learning rate rises very quickly:
after 1% of a warm-up of 2,000 steps it has reached 39% of the peak learning rate. Set `"linear"` for a linear
warm-up, or `"log"` if you want this one.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.deepspeed._config import DeepSpeedView, on_config
from cfgx.checks.rules.deepspeed._examples import ADAMW, configs, section
from cfgx.checks.rules.deepspeed._sections import is_settled
from cfgx.frameworks.deepspeed import WARMUP_TYPE_IS_CHOSEN

_TYPE, _STEPS = "scheduler.params.warmup_type", "scheduler.params.warmup_num_steps"


@job_rule(
    "warning",
    configs(
        ADAMW | section("scheduler", "WarmupLR", warmup_num_steps=2000),
        ADAMW | section("scheduler", "WarmupLR", warmup_num_steps=2000, warmup_type="linear"),
    ),
    settings=(
        "scheduler.params.WarmupLR.warmup_type",
        "scheduler.params.WarmupDecayLR.warmup_type",
        "scheduler.params.WarmupCosineLR.warmup_type",
    ),
    when=WARMUP_TYPE_IS_CHOSEN,
)
@on_config
def check(view: DeepSpeedView) -> Iterator[Problem]:
    steps = view.number(_STEPS)
    if view.built("scheduler") not in ("WarmupLR", "WarmupDecayLR", "WarmupCosineLR") or (
        steps is not None and steps <= 2
    ):
        return
    hint = 'For a linear warm-up, set "warmup_type": "linear".'
    if view.lacks(_TYPE):
        message = "warmup_type is not set, so the warm-up is logarithmic, not linear"
        yield Problem(message, view.where("scheduler.type"), hint, about=(_TYPE,))
    elif (kind := view.text(_TYPE)) not in (None, "log", "linear") and is_settled(view.entries[_TYPE]):
        yield Problem(
            f"warmup_type {kind} is not known, so the warm-up is logarithmic",
            view.where(_TYPE),
            hint,
            about=(_TYPE,),
        )
