"""The training script reads a key from `gpc.config` that the config does not have.

That raises an AttributeError. Besides a misspelling, the cause can be that the config loader drops every
global that is a class: `OPTIMIZER = Adam` disappears, while `optimizer = dict(type=Adam)` stays.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from cfgx.base.values import Position
from cfgx.checks.rule import Example, Problem, job_rule
from cfgx.checks.rules._colossalai.uses import uses_in
from cfgx.checks.rules.gpc._config import view_of
from cfgx.checks.subjects import Subject, Text
from cfgx.syntax.python.values import Class, Symbol

_SCRIPT = """\
import torch
from colossalai import legacy
from colossalai.legacy.core import global_context as gpc

legacy.launch_from_torch(config="config.py")
model = torch.nn.Linear(8, 8)
optimizer = torch.optim.SGD(model.parameters(), lr=gpc.config.LR)
engine, *_ = legacy.initialize(model, optimizer)
"""
_OF_A_DICT = frozenset(dir(dict))


@job_rule(
    "error",
    Example(
        "train.py",
        _SCRIPT.replace(".LR", ".LEARNING_RATE"),
        _SCRIPT,
        "colossalai-gpc@0.5.0",
        1,
        {"config.py": "LR = 0.1\nclip_grad_norm = 1.0\n"},
    ),
)
def check(subject: Subject) -> Iterator[Problem]:
    config = view_of(subject)
    if config.script is None:
        return
    source, seen = config.script.source, set(_OF_A_DICT)
    for use in uses_in(Text(source, subject.job.files)).attributes:
        owner, _, name = use.name.rpartition(".")
        if not owner.endswith("global_context.config") or use.conditional or name in seen:
            continue
        seen.add(name)
        dropped = _is_class(config.global_value(name))
        # A key that the script also spells as a string is one that it asks for first.
        if (dropped or config.lacks_global(name)) and not re.search(f"[\"']{name}[\"']", source.text):
            cause = (
                "the config loader drops it, because it is a class"
                if dropped
                else "the config has no such key"
            )
            hint = "Put the class in a dict." if dropped else "Add it to the config."
            position = Position(source.path, use.node.lineno)
            yield Problem(f"the script reads gpc.config.{name}, but {cause}", position, hint)


def _is_class(value: Any) -> bool:
    return isinstance(value, Class) or (
        isinstance(value, Symbol) and bool(re.fullmatch(r"torch\.(optim|nn)\.[A-Z]\w+", value.name))
    )
