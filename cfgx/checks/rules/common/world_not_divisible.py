"""The world size is not a multiple of the number of GPUs that hold one copy of the model.

One copy needs tensor x pipeline x context parallel size GPUs. The world size divided by that product is the
data-parallel size, which must be an integer. Change one of the parallel sizes, or the number of GPUs.
"""

import math
from collections.abc import Iterator

from cfgx.checks.rule import Example, Problem, job_rule
from cfgx.checks.rules.common._examples import LAUNCH
from cfgx.checks.rules.common._products import with_settings
from cfgx.checks.subjects import Subject
from cfgx.checks.trials import multiples, offer, working
from cfgx.schemas.key_types import PlanKey
from cfgx.schemas.plan_keys import WORLD_SIZE_INPUT

_FLAGS = "--lr 1e-4 --micro-batch-size 2 --pipeline-model-parallel-size {}"
EXAMPLE = Example("run.sh", LAUNCH.format(_FLAGS.format(3)), LAUNCH.format(_FLAGS.format(4)))


@job_rule("error", EXAMPLE)
def check(subject: Subject) -> Iterator[Problem]:
    degrees: tuple[PlanKey, ...] = ("parallel.tensor", "parallel.pipeline", "parallel.context")
    for problem in subject.reported("world-not-divisible"):
        named = with_settings(subject, problem, *degrees)
        position = problem.position or subject.where(*degrees)
        yield named._replace(position=position, hint=_hint(subject, degrees) or problem.hint)


def _hint(subject: Subject, degrees: tuple[PlanKey, ...]) -> str:
    world, unit = subject.plan.parallel.world, math.prod(subject.plan.get(key) or 1 for key in degrees)
    if world is None or world % unit == 0:
        return ""
    return offer(("a world size of {}", working(subject, WORLD_SIZE_INPUT, world, multiples(world, unit))))
