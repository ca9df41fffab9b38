"""`contiguous_memory_optimization` is set without the two options that it needs.

`deepspeed.checkpointing.configure` asserts that `partition_activations` is on and `number_checkpoints` is
given. Set both, or turn `contiguous_memory_optimization` off.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from cfgx.checks.rule import Example, Problem, job_rule
from cfgx.checks.rules.deepspeed._config import DeepSpeedView, on_script
from cfgx.checks.rules.deepspeed._examples import ADAMW, LATEST, START, script

if TYPE_CHECKING:
    from cfgx.translator.deepspeed.script import DeepSpeedScript

_SECTION = "activation_checkpointing"
_SWITCH = f"{_SECTION}.contiguous_memory_optimization"
_NEEDS = {"partition_activations": "partition_activations", "number_checkpoints": "num_checkpoints"}
_BODY = "deepspeed.checkpointing.configure(None, deepspeed_config=config)\n" + START
_ALONE = {"contiguous_memory_optimization": True}
_WHOLE = {**_ALONE, "partition_activations": True, "number_checkpoints": 2}


@job_rule(
    "error",
    Example(
        "train.py",
        script(ADAMW | {_SECTION: _ALONE}, _BODY),
        script(ADAMW | {_SECTION: _WHOLE}, _BODY),
        LATEST,
        2,
    ),
    settings=(_SWITCH, *(f"{_SECTION}.{name}" for name in _NEEDS)),
)
@on_script
def check(view: DeepSpeedView, script: DeepSpeedScript) -> Iterator[Problem]:
    if not view.on(_SWITCH) or not view.is_untouched:
        return
    for call in script.run.find("checkpointing.configure"):
        plain = len(call.args) <= 1 and not call.spread and "contiguous_checkpointing" not in call.kwargs
        if plain and script.is_sure(call) and call.kwargs.get("deepspeed_config") is not None:
            lacking = [
                name
                for name, keyword in _NEEDS.items()
                if keyword not in call.kwargs and view.on(f"{_SECTION}.{name}") is False
            ]
            if lacking:
                yield Problem(
                    f"{_SWITCH} needs {' and '.join(lacking)}",
                    view.where(_SWITCH),
                    "Set the missing options, or turn this option off.",
                    about=(_SWITCH, *lacking),
                )
