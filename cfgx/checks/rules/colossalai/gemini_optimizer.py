"""Gemini is given an optimizer that it does not support.

It accepts only ColossalAI's `HybridAdam`, `CPUAdam` and `FusedAdam`, and no subclass. `HybridAdam` computes
the same updates as torch's `AdamW`, but its default weight decay is 0. `CPUAdam` cannot unscale gradients on
the GPU, so in fp16 it needs optimizer offloading. That case is based on the source code.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.colossalai._examples import booster, example
from cfgx.checks.rules.colossalai._script import script_of
from cfgx.checks.subjects import Subject
from cfgx.frameworks import colossalai
from cfgx.syntax.python.values import Call, Class, Symbol
from cfgx.translator.colossalai.layout import GEMINI, LOW_LEVEL

_TAKEN = ("HybridAdam", "CPUAdam", "FusedAdam")
_LIBRARIES = ("torch.optim.", "colossalai.", "apex.", "transformers.", "bitsandbytes.", "deepspeed.ops.")


@job_rule(
    "error",
    example(booster("GeminiPlugin()"), "= HybridAdam", "= torch.optim.AdamW"),
    settings=(GEMINI, *_TAKEN),
    when=colossalai.GEMINI_CHECKS_OPTIMIZER_CLASS,
)
def check(subject: Subject) -> Iterator[Problem]:
    script = script_of(subject)
    optimizer, plugins = script.site.optimizer, script.chosen(GEMINI)
    wrapped = len(script.site.candidates) == 1 and script.site.candidates[0].optimizer_wrapper
    if not isinstance(optimizer, Call) or not (plugins or (wrapped and subject.plan.sharding.stage == 3)):
        return
    if optimizer.name.startswith("colossalai.") and optimizer.method in _TAKEN:
        for plugin in plugins if optimizer.method == "CPUAdam" else ():
            on_gpu = plugin["placement_policy"] == "static" and plugin["offload_optim_frac"] == 0
            if on_gpu and plugin["precision"] == "fp16" and plugin.is_none_of("initial_scale", 1):
                message = (
                    f"in fp16, CPUAdam cannot update the parameters that {GEMINI} keeps on the GPU "
                    "(offload_optim_frac=0)"
                )
                hint = "Use HybridAdam, or pass offload_optim_frac=1."
                problem = script.refusal(message, optimizer.position, hint)
                steps = any(c.method == "step" and script.site.is_optimizer(c.owner) for c in script.calls)
                yield problem if steps else problem._replace(severity="warning")
    elif _is_optimizer(optimizer.callee):
        owner = wrapped.method if wrapped else GEMINI
        message = f"{owner} rejects {optimizer.method}: it accepts only ColossalAI's {', '.join(_TAKEN)}"
        hint = f"Build a HybridAdam with the same values, or use {LOW_LEVEL}."
        yield script.refusal(message, optimizer.position, hint, always=not wrapped)


def _is_optimizer(callee: Any) -> bool:
    """A class that is surely an optimizer, and no wrapper or factory that may yield one of the three."""
    if isinstance(callee, Class):
        return any(map(_is_optimizer, callee.bases))
    if not isinstance(callee, Symbol) or not callee.name.startswith(_LIBRARIES):
        return False
    name = callee.name.rpartition(".")[2]
    return name[0].isupper() and not re.search("Gemini|Zero|Wrapper", name)
