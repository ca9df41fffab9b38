"""An unquoted word in a config is read as a string.

DeepSpeed reads its config as Hjson, in which `False` and `None` are strings. A string counts as true, so a
setting that you meant to turn off is on. Write `false` and `null`, as JSON spells them.
"""

from collections.abc import Iterator

from cfgx.checks.rule import Example, Problem, job_rule
from cfgx.checks.subjects import Subject

_CONFIG = '{{\n  "train_batch_size": 32,\n  "wall_clock_breakdown": {}\n}}\n'
EXAMPLE = Example("ds_config.json", _CONFIG.format("False"), _CONFIG.format("false"))


@job_rule("warning", EXAMPLE)
def check(subject: Subject) -> Iterator[Problem]:
    return subject.reported("json-word-as-string")
