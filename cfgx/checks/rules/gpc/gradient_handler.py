"""`gradient_handler` turns off the reduction of gradients, or names a handler that does not exist.

Any list there turns off the DDP wrapper and the handler that the engine would add. Unless it contains a
data-parallel handler, each rank trains its own separate model. Add such a handler, or remove the key.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.gpc._config import config_example, view_of
from cfgx.checks.subjects import Subject

_REDUCING = ("DataParallel", "ZeRO", "SequenceParallel", "Moe")
_BUILT_IN = tuple(f"{name}GradientHandler" for name in (*_REDUCING, "PipelineSharedModule"))


@job_rule(
    "warning",
    config_example(
        'gradient_handler = [dict(type="DataParallelGradientHandler")]\n',
        "DataParallel",
        "PipelineSharedModule",
    ),
    settings=("gradient_handler",),
)
def check(subject: Subject) -> Iterator[Problem]:
    config = view_of(subject)
    handlers, position = config["gradient_handler"], config.where("gradient_handler")
    if not isinstance(handlers, list):
        return
    names = [each.get("type") if isinstance(each, dict) else None for each in handlers]
    if (
        all(name == _BUILT_IN[-1] for name in names)
        and (subject.plan.parallel.data or 1) > 1
        and "zero" not in config
    ):
        message = (
            "gradient_handler replaces DDP, and nothing in it averages gradients over the data-parallel ranks"
        )
        yield Problem(message, position, f'Add dict(type="{_BUILT_IN[0]}"), or remove the key.')
    from difflib import get_close_matches

    for name in names:
        if (
            isinstance(name, str)
            and name not in _BUILT_IN
            and (close := get_close_matches(name, _BUILT_IN, 1, 0.9))
        ):
            yield Problem(f"ColossalAI has no gradient_handler {name}", position, f"Write {close[0]}.")
