"""A ColossalAI scheduler's arguments do not give the expected learning rate decay.

`total_steps` includes the warm-up. After that step, the linear schedule becomes negative, the cosine schedule
rises again, and `OneCycleLR` raises an error. `eta_min` and `end_lr` are learning rates, not fractions of the
peak, and `end_lr` defaults to 1e-4, so with a lower peak the learning rate increases. `MultiStepWarmupLR`
ignores the milestones that are inside the warm-up.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules._colossalai.values import is_number
from cfgx.checks.rules.colossalai._examples import STEP, booster, example
from cfgx.checks.rules.colossalai._script import BoosterScript, PluginCall, script_of
from cfgx.checks.subjects import Subject

_BOUNDED = (
    "LinearWarmupLR", "CosineAnnealingLR", "CosineAnnealingWarmupLR", "FlatAnnealingLR",
    "FlatAnnealingWarmupLR", "OneCycleLR",
)  # fmt: skip
_GOOD = booster(
    "TorchDDPPlugin()",
    STEP + "    scheduler.step()\n",
    "scheduler = lr_scheduler.LinearWarmupLR(optimizer, total_steps=2000, warmup_steps=100)\n",
)


@job_rule("warning", example(_GOOD, "total_steps=2000", "total_steps=1000"), settings=_BOUNDED)
def check(subject: Subject) -> Iterator[Problem]:
    script = script_of(subject)
    schedulers = script.library(*_BOUNDED, "PolynomialLR", "PolynomialWarmupLR", "MultiStepWarmupLR")
    for each in schedulers if len(schedulers) == 1 else ():
        total, warmup, peak = each.count("total_steps"), each.count("warmup_steps"), subject.plan.optimizer.lr
        if 0 < total <= warmup:
            message = (
                f"warmup_steps={warmup} leaves no steps of total_steps={total}, which includes the warm-up"
            )
            yield Problem(message, each.where("warmup_steps"), "Shorten the warm-up, or raise total_steps.")
        elif each.name in _BOUNDED and 0 < total < (ticks := _ticks(script, each)) - 1:
            message = f"{each.name} is stepped {ticks} times, more than total_steps={total}"
            hint = f"Use total_steps={ticks}, or step it once for each optimizer step."
            yield Problem(message, each.where("total_steps"), hint)
        for name in ("eta_min", "end_lr"):
            if peak and is_number(each[name]) and each[name] > peak:
                message = (
                    f"{each.name} ends at {each.said(name)}, above lr={peak:g}, so the learning rate "
                    "increases"
                )
                yield Problem(message, each.where(name), f"Pass an {name} below the peak learning rate.")
        milestones = each["milestones"]
        if isinstance(milestones, list | tuple) and any(is_number(m) and m < warmup for m in milestones):
            message = f"{each.name} ignores the milestones below warmup_steps={warmup}"
            hint = "Move the milestones to after the warm-up."
            yield Problem(message, each.where("milestones"), hint, about=each.settings("milestones"))


def _ticks(script: BoosterScript, scheduler: PluginCall) -> int:
    """How often the loop steps it; 0 where that is not known."""
    site, steps = script.site._replace(scheduler=scheduler.call), script.subject.plan.run.steps
    ticks = [call for call in script.calls if call.method == "step" and site.is_scheduler(call.owner)]
    if len(ticks) != 1 or not script.update or not steps or ticks[0].loops != script.update.step.loops:
        return 0
    if ticks[0].guards == script.update.step.guards:
        return steps
    return steps * script.passes if script.is_sure(ticks[0]) else 0
