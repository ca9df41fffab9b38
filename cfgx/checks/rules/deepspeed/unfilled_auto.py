"""A value is `"auto"`, and the script passes the config to `deepspeed.initialize` without filling it in.

`"auto"` is a convention of the Hugging Face Trainer and Accelerate, not of DeepSpeed. A batch size, the
clipping limit or an argument of the optimizer or scheduler stays a string, and the job crashes. In `fp16`,
`bf16` and `zero_optimization` the default is silently used, so `"enabled": "auto"` trains in fp32. Replace
`"auto"` with the value. A config without its script is never reported, because a Trainer may fill it in.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from cfgx.checks.rule import Example, Problem, job_rule
from cfgx.checks.rules.deepspeed._config import CLIENT_ARGUMENTS, DeepSpeedView, on_script
from cfgx.checks.rules.deepspeed._examples import ADAMW, LOOP, START, UPDATE, script
from cfgx.translator.ds_config.meaning import ACCUMULATION, CLIPPING, MICRO, TOTAL

if TYPE_CHECKING:
    from cfgx.translator.deepspeed.script import DeepSpeedScript

_BODY = START + LOOP + UPDATE
_CRASHING = (TOTAL, MICRO, ACCUMULATION, CLIPPING, "steps_per_print", "wall_clock_breakdown")


@job_rule(
    "error",
    Example("train.py", script(ADAMW | {CLIPPING: "auto"}, _BODY), script(ADAMW | {CLIPPING: 1.0}, _BODY)),
    settings=(TOTAL, MICRO, ACCUMULATION, CLIPPING),
)
@on_script
def check(view: DeepSpeedView, script: DeepSpeedScript) -> Iterator[Problem]:
    if not view.is_untouched:
        return
    trains = view.client("optimizer") is not None or view.built("optimizer") is not None
    for path, entry in view.entries.items():
        if not entry.is_auto or (entry.key and entry.key.default == "auto") or ".zenflow." in path:
            continue
        message, hint = f'{entry.name} is "auto", but nothing fills it in', 'Replace "auto" with the value.'
        section = path.partition(".")[0]
        if section in CLIENT_ARGUMENTS:
            is_read = view.built(section) is not None and trains and entry.key is None
            if is_read and not path.endswith(("warmup_type", "torch_adam", "adam_w_mode")):
                yield Problem(
                    f"{message} before deepspeed.initialize", entry.position, hint, about=(entry.name,)
                )
        elif path in _CRASHING and (trains or path != CLIPPING):
            yield Problem(f"{message} before deepspeed.initialize", entry.position, hint, about=(entry.name,))
        elif entry.key is not None:
            is_dropped = view.is_strict(path) or entry.key.type != "bool"
            default = str(entry.key.default_in(view.release)).lower()
            outcome = f"the default, {default}, is used" if is_dropped else "it counts as true"
            yield Problem(
                f"{message}, so {outcome}", entry.position, hint, severity="warning", about=(entry.name,)
            )
