"""The script passes a scheduler that is already built, and lets the config build the optimizer.

The scheduler then controls an optimizer that is not used for training, so the real learning rate never
changes. With torch 1, DeepSpeed raises an error. Pass the optimizer too, or pass a function that builds the
scheduler from an optimizer.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.deepspeed._config import DeepSpeedView, on_script
from cfgx.checks.rules.deepspeed._examples import ADAMW, START, scripts

if TYPE_CHECKING:
    from cfgx.translator.deepspeed.script import DeepSpeedScript

_BUILD = "own = torch.optim.AdamW(model.parameters())\nscheduler = torch.optim.lr_scheduler.StepLR(own, 10)\n"


@job_rule(
    "warning",
    scripts(
        ADAMW,
        _BUILD + START.replace("config=", "lr_scheduler=scheduler, config="),
        _BUILD + START.replace("config=", "optimizer=own, lr_scheduler=scheduler, config="),
    ),
)
@on_script
def check(view: DeepSpeedView, script: DeepSpeedScript) -> Iterator[Problem]:
    from cfgx.syntax.python.values import Call

    passed = view.client("scheduler")
    is_built = isinstance(passed, Call) and passed.name.startswith(("torch.optim.", "transformers."))
    if (
        is_built
        and view.client("optimizer") is None
        and view.built("optimizer")
        and not view.built("scheduler")
    ):
        message = (
            "lr_scheduler belongs to an optimizer that is not passed, so it never sets the real learning rate"
        )
        yield Problem(message, script.position, "Pass its optimizer too.")
