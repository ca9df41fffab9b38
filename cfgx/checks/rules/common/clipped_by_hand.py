"""The loop clips gradients before the engine has finished computing them.

The gradients are still being accumulated, and in fp16 they are still scaled, so the clipping threshold has a
different effect. Remove the call, and set the threshold in the config: `gradient_clipping` for DeepSpeed,
`clip_grad_norm` in a gpc.config.
"""

from collections.abc import Iterator

from cfgx.checks.rule import Example, Problem, job_rule
from cfgx.checks.rules.common._examples import LOOP
from cfgx.checks.subjects import Subject

_UPDATE = "engine.backward(engine(batch))\n    engine.step()"
_CLIPPED = _UPDATE.replace(
    "engine.step", "torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)\n    engine.step"
)
EXAMPLE = Example("train.py", LOOP.format(_CLIPPED), LOOP.format(_UPDATE))


@job_rule("warning", EXAMPLE)
def check(subject: Subject) -> Iterator[Problem]:
    return subject.reported("clipped-by-hand")
