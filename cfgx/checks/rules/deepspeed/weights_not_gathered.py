"""The script saves the model at ZeRO stage 3 without gathering its weights.

Each rank holds only a shard. `save_16bit_model` writes nothing unless
`stage3_gather_16bit_weights_on_model_save` is on, and a plain `state_dict()` contains empty tensors. Turn
that setting on, and save with `engine.save_16bit_model`.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from cfgx.checks.rule import Example, Problem, job_rule
from cfgx.checks.rules.deepspeed._config import DeepSpeedView, is_mentioned, on_script
from cfgx.checks.rules.deepspeed._examples import ADAMW, START, script, zero
from cfgx.editing.changes import Set
from cfgx.frameworks.deepspeed import HAS_GATHER_16BIT_WEIGHTS
from cfgx.translator.ds_config.meaning import GATHER_WEIGHTS, OLD_GATHER_WEIGHTS, STAGE

if TYPE_CHECKING:
    from cfgx.translator.deepspeed.script import DeepSpeedScript

_BODY = START + 'engine.save_16bit_model("out")\n'


@job_rule(
    "warning",
    Example(
        "train.py",
        script(ADAMW | zero(3), _BODY),
        script(ADAMW | zero(3, stage3_gather_16bit_weights_on_model_save=True), _BODY),
    ),
    settings=(GATHER_WEIGHTS, STAGE),
    fixable=True,
)
@on_script
def check(view: DeepSpeedView, script: DeepSpeedScript) -> Iterator[Problem]:
    if view.stage != 3:
        return
    if view.on(GATHER_WEIGHTS) is False and view.on(OLD_GATHER_WEIGHTS) is False:
        for call in script.engine_calls("save_16bit_model", "save_fp16_model"):
            fix = (
                (Set(view.spelled(GATHER_WEIGHTS), True),)
                if OLD_GATHER_WEIGHTS not in view.entries and view.holds(HAS_GATHER_16BIT_WEIGHTS)
                else ()
            )
            yield Problem(
                f"{call.method} writes nothing at stage 3, because {GATHER_WEIGHTS} is off",
                call.position,
                "Set it to true.",
                fix,
                about=(GATHER_WEIGHTS,),
            )
    if is_mentioned(view.subject, "GatheredParameters", "consolidated", "zero_to_fp32"):
        return
    from cfgx.syntax.python.values import Attribute, Call, walk

    def is_model(value: Any) -> bool:
        owner = value.owner if isinstance(value, Attribute) and value.name == "module" else value
        return owner is script.argument("model") or script.is_returned(owner, 0)

    later = script.run.calls[script.run.calls.index(script.call) :] if script.call in script.run.calls else []
    for call in later:
        parts = walk(call.args[:1]) if call.name == "torch.save" else ()
        saved = [
            part for part in parts if isinstance(part, Call) and part.method == "state_dict" and part in later
        ]
        if script.is_sure(call) and any(is_model(part.owner) for part in saved):
            message = (
                f"state_dict() contains empty tensors at {STAGE} 3, while save_16bit_model would gather the "
                "weights"
            )
            yield Problem(
                message,
                call.position,
                f"Call engine.save_16bit_model with {GATHER_WEIGHTS} on.",
                about=(STAGE,),
            )
