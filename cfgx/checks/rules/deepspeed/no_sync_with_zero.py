"""`engine.no_sync()` is used at ZeRO stage 2 or 3.

Those stages shard gradients as they reduce them, so DeepSpeed cannot delay the reduction and raises an error.
Remove the call. The engine accumulates gradients without it.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from cfgx.checks.rule import Example, Problem, job_rule
from cfgx.checks.rules.deepspeed._config import DeepSpeedView, on_script
from cfgx.checks.rules.deepspeed._examples import ADAMW, LATEST, START, script, zero
from cfgx.frameworks.deepspeed import SHARDED_GRADIENTS_REFUSE_NO_SYNC
from cfgx.translator.ds_config.meaning import ACCUMULATION, STAGE

if TYPE_CHECKING:
    from cfgx.translator.deepspeed.script import DeepSpeedScript

_BODY = START + "with engine.no_sync():\n    engine.backward(engine(torch.ones(4, 8)).mean())\n"


@job_rule(
    "error",
    Example("train.py", script(ADAMW | zero(2), _BODY), script(ADAMW | zero(1), _BODY), LATEST, 2),
    settings=(STAGE,),
    when=SHARDED_GRADIENTS_REFUSE_NO_SYNC,
)
@on_script
def check(view: DeepSpeedView, script: DeepSpeedScript) -> Iterator[Problem]:
    for call in script.engine_calls("no_sync") if view.stage in (2, 3) else ():
        yield Problem(
            f"engine.no_sync() is not supported at {STAGE} {view.stage}",
            call.position,
            f"Remove the call, and use {ACCUMULATION} to accumulate gradients.",
            severity="error" if view.is_untouched and script.is_sure(call) else "warning",
            about=(STAGE,),
        )
