"""Gradients are scaled before their reduction, which ZeRO's reduce-scatter does not support.

`reduce_scatter` is on by default. With it, stages 2 and 3, and stage 1 before 0.13.0, reject
`prescale_gradients` and any `gradient_predivide_factor` other than 1. Remove the setting, or set
`reduce_scatter` to false.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.deepspeed._config import DeepSpeedView, on_config
from cfgx.checks.rules.deepspeed._examples import configs, zero
from cfgx.checks.rules.deepspeed._sections import is_settled
from cfgx.frameworks.deepspeed import HAS_ALLREDUCE_OP, STAGE_1_REFUSES_PRESCALING
from cfgx.translator.ds_config.meaning import ZERO

_PRESCALE, _FACTOR, _SCATTER = "prescale_gradients", "gradient_predivide_factor", f"{ZERO}.reduce_scatter"


@job_rule("error", configs(zero(2) | {_PRESCALE: True}, zero(2)), settings=(_PRESCALE, _FACTOR, _SCATTER))
@on_config
def check(view: DeepSpeedView) -> Iterator[Problem]:
    lowest = 1 if view.holds(STAGE_1_REFUSES_PRESCALING) else 2
    if (view.stage or 0) < lowest or not view.on(_SCATTER):
        return
    if view.stage == 2 and view.text("gradient_allreduce_op") != "mean" and view.holds(HAS_ALLREDUCE_OP):
        return
    factor = view.entries.get(_FACTOR)
    for path, is_set in (
        (_PRESCALE, view.on(_PRESCALE)),
        (_FACTOR, factor and is_settled(factor) and factor.value != 1),
    ):
        if is_set:
            yield Problem(
                f"{path} is {view.entries[path].shown}, which stage {view.stage} rejects with {_SCATTER}",
                view.where(path),
                f"Remove it, or set {_SCATTER} to false.",
                severity=view.section_severity,
                about=(path, _SCATTER),
            )
