"""The engine steps a `ReduceLROnPlateau`, but has no loss to give it.

It steps the scheduler at every update, with the batch size in place of the metric. That value never improves,
so the learning rate is reduced repeatedly. Do not pass this scheduler to the engine, and step it yourself
after each validation.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.deepspeed._config import DeepSpeedView, is_mentioned, on_config
from cfgx.checks.rules.deepspeed._examples import START, scripts

_BUILD = "optimizer = torch.optim.AdamW(model.parameters())\n"
_BUILD += "scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer)\n"
_KEPT = _BUILD + START.replace("config=", "optimizer=optimizer, config=")


@job_rule(
    "warning",
    scripts({}, _KEPT.replace("config=", "lr_scheduler=scheduler, config="), _KEPT),
    settings=("scheduler.type",),
)
@on_config
def check(view: DeepSpeedView) -> Iterator[Problem]:
    kind = view.built("scheduler") or getattr(view.client("scheduler"), "method", None)
    if kind == "ReduceLROnPlateau" and not is_mentioned(view.subject, 'metrics"', "metrics'", "lr_kwargs"):
        position = view.script.position if view.script else view.where("scheduler.type")
        message = "engine.step() gives the lr_scheduler ReduceLROnPlateau the batch size as its metric"
        yield Problem(
            message, position, "Do not pass it to the engine. Step it yourself after each validation."
        )
