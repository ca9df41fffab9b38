"""The loop steps a scheduler that the engine steps too.

`engine.step()` advances the scheduler that DeepSpeed was given or has built, once for each update. An extra
call in the script makes the schedule run at least twice as fast. Remove that call.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.deepspeed._examples import ADAMW, LOOP, START, UPDATE, scripts, section
from cfgx.checks.subjects import Subject

_KEYS = ADAMW | section("scheduler", "WarmupLR", warmup_type="linear")
_TRAIN = START.replace("_, _", "_, scheduler") + LOOP + UPDATE


@job_rule("warning", scripts(_KEYS, _TRAIN + "    scheduler.step()\n", _TRAIN), settings=("scheduler",))
def check(subject: Subject) -> Iterator[Problem]:
    return subject.reported("stepped-twice")
