"""The config has an `activation_checkpointing` section, but no activation recomputation was found.

The section does not turn recomputation on. It only configures `deepspeed.checkpointing.checkpoint`, which the
model's own code has to call. Without that call, no memory is saved.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.deepspeed._config import DeepSpeedView, is_mentioned, on_config
from cfgx.checks.rules.deepspeed._examples import ADAMW, START, scripts

_SECTION = "activation_checkpointing"
_KEYS = ADAMW | {_SECTION: {"partition_activations": True}}
_RECOMPUTE = "deepspeed.checkpointing.configure(None, deepspeed_config=config)\n"
_RECOMPUTE += "out = deepspeed.checkpointing.checkpoint(engine.module, torch.ones(4, 8))\n"


@job_rule("warning", scripts(_KEYS, START, START + _RECOMPUTE), settings=(_SECTION,))
@on_config
def check(view: DeepSpeedView) -> Iterator[Problem]:
    asked = [entry for entry in view.under(_SECTION).values() if entry.value not in (False, None)]
    if (
        asked
        and not view.is_guest
        and view.subject.plan.recompute.mode == "none"
        and not is_mentioned(view.subject, "checkpointing.checkpoint", "checkpointing import")
    ):
        message = (
            f"{_SECTION} does not turn on activation recomputation: it only configures calls in the model's "
            "code"
        )
        hint = (
            "Turn on activation recomputation in the model. If it is already on, give --set "
            "recompute.mode=full."
        )
        yield Problem(message, asked[0].position, hint, about=(_SECTION,))
