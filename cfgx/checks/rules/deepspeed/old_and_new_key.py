"""A deprecated key is given together with the key that replaced it.

DeepSpeed maps the old key to the new one, and raises an error if the new one is set too, whatever their
values. Keep only the new key.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.deepspeed._config import DeepSpeedView, on_config
from cfgx.checks.rules.deepspeed._examples import configs, zero
from cfgx.checks.rules.deepspeed._sections import is_settled
from cfgx.editing.changes import Remove
from cfgx.frameworks.deepspeed import REFUSES_OLD_AND_NEW_KEY
from cfgx.translator.ds_config.meaning import RENAMED

_NEW = {"offload_optimizer": {"device": "cpu"}}


@job_rule(
    "error",
    configs(zero(2, cpu_offload=True, **_NEW), zero(2, **_NEW)),
    settings=(*RENAMED, *RENAMED.values()),
    when=REFUSES_OLD_AND_NEW_KEY,
    fixable=True,
)
@on_config
def check(view: DeepSpeedView) -> Iterator[Problem]:
    for paths in RENAMED.items():
        old, new = (view.entries.get(path) for path in paths)
        if old and new and is_settled(old) and is_settled(new):
            is_on = (
                view.text(f"{new.path}.device") != "none"
                if isinstance(new.value, dict)
                else view.on(new.path)
            )
            yield Problem(
                f"{old.name} is the old name of {new.name}, and DeepSpeed rejects the two together",
                old.position,
                f"Remove {old.name}.",
                (Remove(old.name),) if view.on(old.path) == is_on else (),
                view.error_if_pinned,
                about=(old.name, new.name),
            )
