"""The loop calls `optimizer.step()`, which only the engine should call.

`engine.step()` waits for the end of gradient accumulation, clips the gradients, steps the optimizer and the
scheduler, and zeroes the gradients. Stepping the optimizer directly skips all that, or updates the weights
twice. Call only `engine.step()`.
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
    scripts(ADAMW, START + LOOP + UPDATE.replace("engine.step", "optimizer.step"), START + LOOP + UPDATE),
)
@on_script
def check(view: DeepSpeedView, script: DeepSpeedScript) -> Iterator[Problem]:
    from cfgx.syntax.python.tracing import guards_beyond

    steps = script.engine_calls("step", "train_batch")
    for call in script.optimizer_calls("step"):
        if any(other.loops[:1] == call.loops[:1] and not guards_beyond(other, [call]) for other in steps):
            outcome = "updates the weights a second time, in addition to engine.step()"
        elif not steps and call.loops and script.call and not guards_beyond(script.call, [call]):
            outcome = (
                f"bypasses engine.step(), so it skips {ACCUMULATION}, gradient clipping and the learning "
                "rate schedule"
            )
        else:
            continue
        yield Problem(f"optimizer.step() {outcome}", call.position, "Call only engine.step().")
