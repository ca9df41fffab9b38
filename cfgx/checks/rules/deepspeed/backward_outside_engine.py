"""The loop calls `loss.backward()` where `engine.backward(loss)` is needed.

Before 0.18.3 this skips loss scaling, the division by the gradient accumulation steps and the gradient
reduction across ranks, according to DeepSpeed's source code. Later releases support a plain backward pass,
but raise an error if the loss has to be scaled, as in fp16 with ZeRO. Call `engine.backward(loss)`.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.deepspeed._config import DeepSpeedView, is_mentioned, on_script
from cfgx.checks.rules.deepspeed._examples import ADAMW, LOOP, START, UPDATE, scripts, zero
from cfgx.frameworks.deepspeed import FOLLOWS_PLAIN_BACKWARD

if TYPE_CHECKING:
    from cfgx.translator.deepspeed.script import DeepSpeedScript

_LOOP = LOOP.replace("8))", "8).half())")


@job_rule(
    "error",
    scripts(
        ADAMW | {"fp16": {"enabled": True}} | zero(1),
        START + _LOOP + UPDATE.replace("engine.backward(loss)", "loss.backward()"),
        START + _LOOP + UPDATE,
    ),
    settings=("fp16.enabled",),
)
@on_script
def check(view: DeepSpeedView, script: DeepSpeedScript) -> Iterator[Problem]:
    if (
        script.engine_calls("backward", "scale")
        or not script.engine_calls("step")
        or is_mentioned(view.subject, ".scale(")
    ):
        return
    scales = view.dtype == "fp16" and bool(view.stage) and view.number("fp16.loss_scale") != 1
    for call in script.run.calls:
        if call.method != "backward" or call.args or call.name or not script.is_sure(call):
            continue
        hint = "Call engine.backward(loss)."
        if not view.holds(FOLLOWS_PLAIN_BACKWARD):
            message = (
                "loss.backward() skips the loss scaling and the gradient reduction of engine.backward in "
                f"{view.name}"
            )
            yield Problem(message, call.position, hint, severity="warning")
        elif scales:
            message = "loss.backward() fails with fp16, because only engine.backward scales the loss"
            yield Problem(message, call.position, hint, severity=view.error_if_pinned)
