"""With gradient accumulation, the loss is divided twice, or not at all.

The engines of DeepSpeed and legacy ColossalAI divide the loss by the number of gradient accumulation steps.
If the script also divides it, every gradient is too small by that factor, so remove the script's division.
Booster does not divide the loss, so with Booster the script must do it.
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
