"""`"type": "Adam"` with weight decay runs AdamW.

`adam_w_mode` is on by default, so the weight decay is decoupled, unlike in `torch.optim.Adam`. State which
one you want: use type `AdamW`, or `"adam_w_mode": false` for L2 regularization.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.deepspeed._config import DeepSpeedView, on_config
from cfgx.checks.rules.deepspeed._examples import configs, section


@job_rule(
    "warning",
    configs(section("optimizer", "Adam", weight_decay=0.1), section("optimizer", "AdamW", weight_decay=0.1)),
    settings=("optimizer.type", "optimizer.params.Adam.adam_w_mode"),
)
@on_config
def check(view: DeepSpeedView) -> Iterator[Problem]:
    is_adam = (view.built("optimizer") or "").lower() == "adam"
    if (
        is_adam
        and view.number("optimizer.params.weight_decay")
        and view.lacks("optimizer.params.adam_w_mode")
    ):
        message = "type Adam runs as AdamW, with decoupled weight decay, because adam_w_mode is not set"
        yield Problem(
            message,
            view.where("optimizer.type"),
            'Write type AdamW, or set "adam_w_mode": false.',
            about=("optimizer.type", "optimizer.params.adam_w_mode"),
        )
