"""A clipping limit is stated where it has no effect.

Once gradients are sharded, torch's `clip_grad_norm_` does not find them, and some plugins leave their own
limit unused in some modes. The job trains without that limit. The finding says where it belongs.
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
