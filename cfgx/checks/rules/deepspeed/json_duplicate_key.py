"""A key appears twice in one section of the config.

DeepSpeed rejects such a file when it is given the path. A caller that loads the file itself, as the Hugging
Face Trainer does, silently keeps the last value. In that case, and if the caller is not found, the finding is
a warning. Remove one of the two entries.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Example, Problem, job_rule
from cfgx.checks.rules.deepspeed._config import DeepSpeedView, config_of
from cfgx.checks.rules.deepspeed._examples import BATCH, LATEST, config
from cfgx.checks.subjects import Subject
from cfgx.translator.ds_config.meaning import CLIPPING

_ONCE = config(BATCH | {CLIPPING: 1.0})


@job_rule(
    "error", Example("ds_config.json", _ONCE.replace("1.0", f'1.0,\n  "{CLIPPING}": 0.5'), _ONCE, LATEST, 2)
)
def check(subject: Subject) -> Iterator[Problem]:
    view = subject.shared(DeepSpeedView) if config_of(subject) else None
    passed = view.script.call.kwargs.values() if view and view.script and view.script.call else ()
    by_path = view is not None and view.is_whole and not any(isinstance(value, dict) for value in passed)
    home = view.config.table.position if view else None
    for problem in subject.reported("json-duplicate-key"):
        refused = by_path and home and problem.position and problem.position.path == home.path
        yield problem._replace(severity="error" if refused else "warning")
