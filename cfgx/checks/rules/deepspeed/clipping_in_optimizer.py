"""`max_grad_norm` is among the optimizer's `params`.

DeepSpeed rejects it when it builds the optimizer. Set the clipping threshold with `gradient_clipping` at the
top level of the config instead.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.deepspeed._config import DeepSpeedView, on_config
from cfgx.checks.rules.deepspeed._examples import ADAMW, configs, section
from cfgx.editing.changes import Remove, Rename, SettingChange
from cfgx.translator.ds_config.meaning import CLIPPING

_PATH = "optimizer.params.max_grad_norm"


@job_rule(
    "error",
    configs(section("optimizer", "AdamW", lr=0.0001, max_grad_norm=1.0), ADAMW | {CLIPPING: 1.0}),
    settings=("optimizer.params", CLIPPING),
    fixable=True,
)
@on_config
def check(view: DeepSpeedView) -> Iterator[Problem]:
    if _PATH in view.entries and view.built("optimizer") is not None:
        yield Problem(
            f"DeepSpeed rejects {_PATH}, because it takes the clipping threshold from {CLIPPING}",
            view.where(_PATH),
            f"Move it to the top level as {CLIPPING}.",
            _fix(view),
            view.section_severity,
            about=(_PATH, CLIPPING),
        )


def _fix(view: DeepSpeedView) -> tuple[SettingChange, ...]:
    if view.lacks(CLIPPING):
        return (Rename(_PATH, CLIPPING),)
    return (Remove(_PATH),) if view.number(CLIPPING) == view.number(_PATH) else ()
