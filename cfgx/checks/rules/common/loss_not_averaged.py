"""The loss of the accumulated passes is divided twice, or not at all.

DeepSpeed's engine and legacy ColossalAI's divide it by the accumulation count themselves, so a script that
does too shrinks every gradient by that factor. Booster does not, so there the script has to.
"""

from collections.abc import Iterator

from cfgx.checks.rule import Example, Problem, job_rule
from cfgx.checks.rules.common._examples import LOOP
from cfgx.checks.subjects import Subject

_UPDATE = "engine.backward(engine(batch))\n    engine.step()"
EXAMPLE = Example("train.py", LOOP.format(_UPDATE.replace("(batch)", "(batch) / 4")), LOOP.format(_UPDATE))


@job_rule("warning", EXAMPLE)
def check(subject: Subject) -> Iterator[Problem]:
    return subject.reported("loss-not-averaged")
