"""Names the settings behind a product that does not come out."""

from cfgx.checks.rule import Problem
from cfgx.checks.subjects import Subject
from cfgx.schemas.key_types import PlanKey


def with_settings(subject: Subject, problem: Problem, *keys: PlanKey) -> Problem:
    """The problem, naming the settings that state these keys."""
    origins = (subject.reading.origins.get(key) for key in keys)
    stated = dict.fromkeys(
        origin.setting for origin in origins if origin and origin.setting and origin.position
    )
    names = [name for name in stated if name not in problem.message and " " not in name]
    message = f"{problem.message} (from {', '.join(names)})" if names else problem.message
    return problem._replace(message=message, about=(*problem.about, *stated))
