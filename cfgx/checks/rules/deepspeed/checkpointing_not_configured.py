"""The `activation_checkpointing` options are set, but the script never applies them.

`deepspeed.initialize` does not apply them. They take effect only after
`deepspeed.checkpointing.configure(mpu, deepspeed_config=...)`, and only for
`deepspeed.checkpointing.checkpoint`, not for the gradient checkpointing of torch or of a Transformers model.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.deepspeed._config import DeepSpeedView, is_mentioned, on_script
from cfgx.checks.rules.deepspeed._examples import ADAMW, START, scripts

if TYPE_CHECKING:
    from cfgx.translator.deepspeed.script import DeepSpeedScript

_SECTION = "activation_checkpointing"
_RECOMPUTE = "out = deepspeed.checkpointing.checkpoint(engine.module, torch.ones(4, 8))\n"
_CONFIGURE = "deepspeed.checkpointing.configure(None, deepspeed_config=config)\n"


@job_rule(
    "warning",
    scripts(
        ADAMW | {_SECTION: {"cpu_checkpointing": True}}, START + _RECOMPUTE, START + _CONFIGURE + _RECOMPUTE
    ),
    settings=(_SECTION,),
)
@on_script
def check(view: DeepSpeedView, script: DeepSpeedScript) -> Iterator[Problem]:
    asked = [entry for entry in view.under(_SECTION).values() if entry.value is True]
    # Where nothing recomputes at all, the section is reported as ignored.
    if asked and view.subject.plan.recompute.mode == "full" and not is_mentioned(view.subject, "configure("):
        message = f"{asked[0].name} has no effect, because deepspeed.checkpointing.configure is never called"
        yield Problem(
            message,
            asked[0].position,
            "Call it with the config, and use deepspeed.checkpointing.checkpoint in the model.",
            about=(asked[0].name,),
        )
