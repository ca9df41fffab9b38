"""The loop never clears its gradients.

With DDP, FSDP and a hybrid plugin without ZeRO, `optimizer.step()` does not clear them, so each step uses the
sum of all the gradients so far. Call `optimizer.zero_grad()` after the step.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.colossalai._examples import STEP, booster, example
from cfgx.checks.rules.colossalai._script import script_of
from cfgx.checks.subjects import Subject
from cfgx.translator.colossalai.layout import DDP, FSDP


@job_rule("warning", example(booster("TorchDDPPlugin()", STEP), "    optimizer.zero_grad()\n", ""))
def check(subject: Subject) -> Iterator[Problem]:
    script = script_of(subject)
    for plugin in script.chosen():
        keeps = plugin.name in (DDP, FSDP) or (plugin.stage == 0 and plugin["precision"] == "fp32")
        cleared = script.mentions("zero_grad") or script.mentions(".grad")
        if keeps and script.update and script.update.step.loops and not cleared:
            message = "nothing calls zero_grad, so gradients add up from step to step"
            yield Problem(message, script.update.step.position, "Call optimizer.zero_grad() after the step.")
