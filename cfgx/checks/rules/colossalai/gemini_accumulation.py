"""The loop accumulates gradients, but gradient accumulation is not enabled in Gemini.

Gemini keeps each gradient in the memory of its 16-bit weight. Without `enable_gradient_accumulation=True`
(available since 0.3.4), every micro-batch after the first is computed with those gradients instead of the
weights. There is no error, but the loss diverges. Before 0.3.4, Gemini cannot accumulate gradients at all.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.colossalai._examples import ACCUMULATING, booster, example
from cfgx.checks.rules.colossalai._script import PluginCall, script_of
from cfgx.checks.subjects import Subject
from cfgx.editing.changes import Set
from cfgx.frameworks import colossalai
from cfgx.translator.colossalai.layout import GEMINI, LOW_LEVEL

_SWITCH = "enable_gradient_accumulation"


@job_rule(
    "warning",
    example(booster(f"GeminiPlugin({_SWITCH}=True)", ACCUMULATING), f"{_SWITCH}=True", ""),
    settings=(f"{GEMINI}.{_SWITCH}",),
    fixable=True,
)
def check(subject: Subject) -> Iterator[Problem]:
    script = script_of(subject)
    if script.passes < 2 or len(script.site.candidates) != 1:
        return
    wrapper = script.site.candidates[0].model_wrapper
    wrapped = [PluginCall(wrapper, subject.release)] if wrapper and subject.plan.sharding.stage == 3 else []
    for plugin in script.chosen(GEMINI) + wrapped:
        message = (
            f"the loop accumulates {script.passes} backward passes, and without {_SWITCH}=True Gemini "
            "overwrites the 16-bit weights with gradients"
        )
        if not script.has(colossalai.GEMINI_ACCUMULATES):
            hint = (
                f"Pass that argument with colossalai {colossalai.GEMINI_ACCUMULATES.since} or later, or use "
                f"{LOW_LEVEL}."
            )
            yield Problem(message, plugin.where(), hint)
        elif plugin[_SWITCH] is False:
            fix = () if _SWITCH in plugin.stated else (Set(f"{plugin.name}.{_SWITCH}", True),)
            yield Problem(message, plugin.where(_SWITCH), f"Pass that argument to {plugin.name}.", fix)
