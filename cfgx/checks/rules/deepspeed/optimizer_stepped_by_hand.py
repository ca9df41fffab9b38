"""The loop calls `optimizer.step()`, which is the engine's job.

`engine.step()` waits for the accumulation to end, clips, steps the optimizer and the scheduler, and zeroes
the gradients. Stepping the optimizer directly skips all that, or updates twice.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.deepspeed._config import View, on_script
from cfgx.checks.rules.deepspeed._examples import ADAMW, LOOP, START, UPDATE, scripts

if TYPE_CHECKING:
    from cfgx.translator.deepspeed.script import Script


@job_rule(
    "warning",
    scripts(ADAMW, START + LOOP + UPDATE.replace("engine.step", "optimizer.step"), START + LOOP + UPDATE),
)
@on_script
def check(view: View, script: Script) -> Iterator[Problem]:
    from cfgx.translator.colossalai.tracing import guards_beyond

    passes = script.engine_calls("backward", "step")
    for call in script.optimizer_calls("step"):
        near = [
            other
            for other in passes
            if other.loops[:1] == call.loops[:1] and not guards_beyond(other, [call])
        ]
        twice = any(other.method == "step" for other in near)
        if near and (twice or not script.engine_calls("step")):
            outcome = (
                "updates a second time beside engine.step()"
                if twice
                else "bypasses engine.step(), with its accumulation, clipping and schedule"
            )
            yield Problem(f"optimizer.step() {outcome}", call.position, "Call only engine.step().")
