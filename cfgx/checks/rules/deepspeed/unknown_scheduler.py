"""`scheduler.type` is not a scheduler that this release can build.

DeepSpeed has `WarmupLR`, `WarmupDecayLR`, `OneCycle`, `LRRangeTest` and, since 0.12.3, `WarmupCosineLR`. Any
other name is looked up in `torch.optim.lr_scheduler`. The names are case-sensitive.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.deepspeed._config import DeepSpeedView, on_config
from cfgx.checks.rules.deepspeed._examples import ADAMW, configs, section
from cfgx.checks.rules.deepspeed._sections import is_settled, own_class, torch_class
from cfgx.schemas.keys import schema
from cfgx.translator.ds_config.meaning import DEEPSPEED

_STEPS = {"total_num_steps": 5000, "warmup_type": "linear"}


@job_rule(
    "error",
    configs(
        ADAMW | section("scheduler", "cosine", **_STEPS),
        ADAMW | section("scheduler", "WarmupCosineLR", **_STEPS),
    ),
    settings=("scheduler.type",),
)
@on_config
def check(view: DeepSpeedView) -> Iterator[Problem]:
    kind, own = view.built("scheduler"), own_class(view, "scheduler")
    if kind is None or not is_settled(view.entries["scheduler.type"]) or torch_class(view, "scheduler"):
        return
    position = view.where("scheduler.type")
    if own is None:
        names = ", ".join(
            key.dest for key in schema(DEEPSPEED).children("scheduler.params") if key.exists_in(view.release)
        )
        message = f"scheduler.type is {kind}, which neither DeepSpeed nor torch has"
        yield Problem(
            message,
            position,
            f"Use one of {names}.",
            severity=view.section_severity,
            about=("scheduler.type",),
        )
    elif not own.exists_in(view.release):
        message = f"scheduler.type is {kind}, which was added in {own.since}"
        yield Problem(
            message,
            position,
            "Upgrade DeepSpeed, or use WarmupDecayLR.",
            severity=view.error_if_pinned,
            about=("scheduler.type",),
        )
