"""The loop zeroes the gradients on every micro-batch, while the engine is accumulating them.

At ZeRO stages 0 and 1 the sum is stored in the parameters' own gradients, so each update uses only the last
micro-batch. `engine.step()` zeroes them at the right time, so remove the call.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.deepspeed._config import DeepSpeedView, on_script
from cfgx.checks.rules.deepspeed._examples import ADAMW, LOOP, START, UPDATE, scripts
from cfgx.translator.ds_config.meaning import ACCUMULATION

if TYPE_CHECKING:
    from cfgx.translator.deepspeed.script import DeepSpeedScript


@job_rule(
    "warning",
    scripts(
        ADAMW | {ACCUMULATION: 2},
        START + LOOP + "    optimizer.zero_grad()\n" + UPDATE,
        START + LOOP + UPDATE,
    ),
    settings=(ACCUMULATION,),
)
@on_script
def check(view: DeepSpeedView, script: DeepSpeedScript) -> Iterator[Problem]:
    count = view.subject.plan.batch.accumulation or 1
    passes = [call for call in script.engine_calls("backward") if call.loops]
    if (
        count == 1
        or view.stage not in (0, 1)
        or not passes
        or view.on("managed_gradient_accumulation") is False
    ):
        return
    from cfgx.syntax.python.tracing import guards_beyond

    for call in script.engine_calls("zero_grad") + script.optimizer_calls("zero_grad"):
        if call.loops == passes[0].loops and not guards_beyond(call, passes):
            message = (
                "zero_grad() runs on every micro-batch, and discards the gradients accumulated so far with "
                f"{ACCUMULATION} {count}"
            )
            yield Problem(
                message,
                call.position,
                "Remove the call: engine.step() zeroes the gradients.",
                about=(ACCUMULATION,),
            )
