"""An optimizer or a scheduler of torch or DeepSpeed is given a misspelt keyword argument.

Python raises a TypeError. The usual cause is a change of class: `FusedAdam` takes `adam_w_mode`, and
`DeepSpeedCPUAdam` takes `adamw_mode`. The finding is a warning if the call may never run.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Example, Problem, job_rule
from cfgx.checks.rules.common._examples import LOOP
from cfgx.checks.subjects import Subject
from cfgx.schemas.keys import schema

_GOOD = LOOP.format("pass").replace("lr=1e-4", "lr=1e-4, weight_decay=0.1")
_LIBRARIES = ("torch.optim.", "deepspeed.ops.", "deepspeed.runtime.lr_schedules.")


@job_rule("error", Example("train.py", _GOOD.replace("decay", "deacy"), _GOOD))
def check(subject: Subject) -> Iterator[Problem]:
    for call in (call for run in subject.job.runs for call in run.calls if call.name.startswith(_LIBRARIES)):
        owner = schema("torch").get(call.name)
        if owner is None or "free-form" in owner.marks:
            continue
        taken = [key.dest for key in schema("torch").arguments(call.name)]
        # A keyword that comes through `**` may be in its dict only for another class.
        written = [
            each.arg for each in getattr(call.node, "keywords", ()) if each.arg and each.arg not in taken
        ]
        for name in written:
            from difflib import get_close_matches

            for meant in get_close_matches(name[:100], set(taken) - set(call.kwargs), 1, 0.85):
                message = f"{call.method} has no argument {name}, but it has {meant}"
                where, hint = call.kwargs.where(name), f"Write {meant}."
                yield Problem(
                    message, where, hint, severity="warning" if call.guards else None, about=(name,)
                )
