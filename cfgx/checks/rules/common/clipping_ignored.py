"""Gradient clipping is set in a place where it has no effect.

When gradients are sharded, torch's `clip_grad_norm_` does not find them. Some plugins also ignore their own
clipping threshold in some modes. The job then trains without that clipping. The finding says where to set the
threshold.
"""

from collections.abc import Iterator

from cfgx.checks.rule import Example, Problem, job_rule
from cfgx.checks.rules.common._examples import LOOP
from cfgx.checks.subjects import Subject

_UPDATE = "engine.backward(engine(batch))\n    engine.step()"
_CLIPPED = _UPDATE.replace(
    "engine.step", "torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)\n    engine.step"
)
_SHARDED = LOOP.replace("4}}", '4, "zero_optimization": {{"stage": 2}}}}')
EXAMPLE = Example("train.py", _SHARDED.format(_CLIPPED), _SHARDED.format(_UPDATE))


@job_rule("warning", EXAMPLE)
def check(subject: Subject) -> Iterator[Problem]:
    return subject.reported("clipping-ignored")
