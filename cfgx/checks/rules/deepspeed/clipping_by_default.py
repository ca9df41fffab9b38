"""`gradient_clipping` is not set, and the pinned release then clips gradients at 1.0.

Before 0.19.3 the default was no clipping, so the same config trains differently after an upgrade. Set
`gradient_clipping` explicitly. A value of 0 turns clipping off.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.deepspeed._config import DeepSpeedView, on_config
from cfgx.checks.rules.deepspeed._examples import ADAMW, configs
from cfgx.frameworks.deepspeed import CLIPS_BY_DEFAULT
from cfgx.translator.ds_config.meaning import CLIPPING


@job_rule("warning", configs(ADAMW, ADAMW | {CLIPPING: 0}), settings=(CLIPPING,), when=CLIPS_BY_DEFAULT)
@on_config
def check(view: DeepSpeedView) -> Iterator[Problem]:
    if view.pinned and not view.is_guest and view.lacks(CLIPPING) and view.number(CLIPPING):
        message = (
            f"{CLIPPING} is not set, so {view.name} clips at 1.0; "
            f"before {CLIPS_BY_DEFAULT.since} it did not clip"
        )
        yield Problem(
            message,
            view.where(),
            "Set the clipping threshold explicitly, or set it to 0 for no clipping.",
            about=(CLIPPING,),
        )
