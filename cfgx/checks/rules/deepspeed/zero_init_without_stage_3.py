"""The model is built under `deepspeed.zero.Init`, but the config is not at stage 3.

`zero.Init` shards the parameters as they are created, and only the engine of stage 3 gathers them again. At
the other stages the layers find empty weights. Pass `enabled=False`, or use stage 3.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from cfgx.checks.rule import Example, Problem, job_rule
from cfgx.checks.rules.deepspeed._config import DeepSpeedView, on_script
from cfgx.checks.rules.deepspeed._examples import ADAMW, LATEST, LOOP, START, UPDATE, script, zero
from cfgx.translator.ds_config.meaning import STAGE

if TYPE_CHECKING:
    from cfgx.translator.deepspeed.script import DeepSpeedScript

_BODY = (
    "with deepspeed.zero.Init(dtype=torch.float32):\n    model = torch.nn.Linear(8, 8)\n"
    + START
    + LOOP
    + UPDATE
)


@job_rule(
    "error",
    Example(
        "train.py", script(ADAMW | zero(2), _BODY, "None"), script(ADAMW | zero(3), _BODY, "None"), LATEST, 2
    ),
    settings=(STAGE,),
)
@on_script
def check(view: DeepSpeedView, script: DeepSpeedScript) -> Iterator[Problem]:
    contexts = getattr(script.argument("model"), "contexts", ())
    for call in script.run.find("zero.Init") if view.stage in (0, 1, 2) and view.is_untouched else ():
        if any(context is call for context in contexts) and call.argument(None, "enabled", True) is True:
            message = f"deepspeed.zero.Init shards the model, but {STAGE} is {view.stage}, not 3"
            yield Problem(message, call.position, "Use stage 3, or pass enabled=False.", about=(STAGE,))
