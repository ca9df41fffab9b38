"""The loop calls `loss.backward()` where the plugin needs `booster.backward`.

The boosted optimizer's `backward` scales the loss, and gathers and reduces the gradients. Without it, an fp16
step divides gradients by a loss scale that was never applied, and ZeRO and Gemini step without the gradients
that they store in their own buffers. Only plain DDP and FSDP work without it. Call `booster.backward(loss,
optimizer)`.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.colossalai._examples import STEP, booster, example
from cfgx.checks.rules.colossalai._script import BoosterScript, script_of
from cfgx.checks.subjects import Subject
from cfgx.editing.changes import Replace, SettingChange
from cfgx.syntax.python.values import Call
from cfgx.translator.colossalai.layout import GEMINI, LOW_LEVEL


@job_rule(
    "warning",
    example(booster("LowLevelZeroPlugin()", STEP), "booster.backward(loss, optimizer)", "loss.backward()"),
    fixable=True,
)
def check(subject: Subject) -> Iterator[Problem]:
    script = script_of(subject)
    update, plan = script.update, subject.plan
    if update is None or not script.is_boosted(update.step.owner, 1):
        return
    for plugin in script.chosen():
        scaled = plan.precision.dtype == "fp16" and plan.precision.dynamic_scale
        needed = plugin.name in (GEMINI, LOW_LEVEL) or plugin.stage in (1, 2) or scaled
        plain = [call for call in update.passes if _is_plain(script, call)]
        if needed and plain and plain == update.passes:
            message = f"loss.backward() bypasses {plugin.name}, which needs booster.backward(loss, optimizer)"
            hint = "Call booster.backward(loss, optimizer)."
            yield Problem(message, plain[0].position, hint, _fix(plain[0], update.step))


def _is_plain(script: BoosterScript, call: Call) -> bool:
    scaler = isinstance(call.owner, Call) and call.owner.method == "scale"
    return call.method == "backward" and not (call.args or call.kwargs or call.spread or scaler)


def _fix(backward: Call, step: Call) -> tuple[SettingChange, ...]:
    """Where both calls stand in one loop, the optimizer's name is good for both."""
    loop = backward.loops[-1].node if backward.loops else None
    nodes = list(ast.walk(loop)) if loop else []
    if backward.node is None or step.node is None or backward.node not in nodes or step.node not in nodes:
        return ()
    loss, optimizer = (ast.unparse(call).rpartition(".")[0] for call in (backward.node, step.node))
    if not loss.isidentifier():
        return ()
    return (Replace(backward.position, f"{loss}.backward()", f"{optimizer}.backward({loss})"),)
