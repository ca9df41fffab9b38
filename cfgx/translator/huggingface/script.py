"""launch.sh under construction: the Trainer's flags in named arrays, each written once."""

from __future__ import annotations

import json
import re
from typing import Any

from cfgx.base.values import Unknown
from cfgx.codegen.shell import FlagArrays, ShellCode, required_variable, word, words
from cfgx.schemas.key_types import PlanKey
from cfgx.schemas.keys import schema
from cfgx.schemas.plan_keys import weight
from cfgx.translator.huggingface import SCHEMA
from cfgx.translator.huggingface.job import TrainerJob
from cfgx.translator.launch.words import changing_words
from cfgx.translator.ledger import plain
from cfgx.translator.output import Keys, Output
from cfgx.translator.read import TRAIN_PROGRAM

GROUPS = ("BATCH", "OPTIMIZER", "SCHEDULE", "MEMORY", "REPORTING", "OTHER")


class TrainerScript:
    """Writes the Trainer's flags from the Plan or the source's own, and records what became of each key."""

    def __init__(self, output: Output) -> None:
        self.output, self.plan = output, output.plan
        self.arrays = FlagArrays(GROUPS)
        self.writes_train = False
        """Whether the output has a train.py."""
        self.own_mean = False
        """Whether that file takes the mean of each micro-batch, where there is no entry.py to do so."""
        self.own_flags: dict[str, str] = {}
        """Lines of flags that only the written train.py is given, by name."""
        self.own_inputs: list[str] = []
        """The variables without which that file does not start."""
        self.setup: list[str] = []
        """Statements that the flags need before them."""
        self.methods: list[str] = []
        """Those that the Trainer needs where its arguments fall short."""
        own = output.reading.dialect_job
        self.job = own if isinstance(own, TrainerJob) else None
        """The source, where that is a Trainer job too."""
        self.source = self.job.arguments if self.job else None

    def has(self, name: str) -> bool:
        return self.arrays.has(name) or name in self.own_flags

    def offers(self, name: str) -> bool:
        """Whether the target's release has this argument."""
        key = schema(SCHEMA).get(name)
        return key is not None and key.exists_in(self.output.release)

    def add(self, group: str, name: str, *values: Any, keys: Keys = ()) -> None:
        """Write a flag, unless it is there already; `keys` are then exact.

        `group` is one of `GROUPS`, or `TRAIN_PROGRAM` for a flag that another train script might refuse.
        """
        line = words(f"--{name}", *map(_as_parsed, values))
        if group == TRAIN_PROGRAM:
            self.own_flags.setdefault(name, line)
        elif name not in self.own_flags:
            self.arrays.add(group, name, line)
        self.output.exact(keys, f"--{name}")

    def put(self, group: str, name: str, key: PlanKey, variable: str = "") -> None:
        """Write a key's value; a required input where it is not known."""
        value = self.plan.get(key)
        self.add(group, name, self.required(variable or name, key) if value is None else value, keys=key)
        if value is None:
            self.output.exact(key, f"--{name}", "it is a required input of the converted job")

    def required(self, name: str, key: PlanKey | None, why: str = "") -> ShellCode:
        """Make a variable a required input. `why` may hold the user's text, so it stays out of the script."""
        variable = re.sub(r"\W", "_", name, flags=re.ASCII).upper()
        self.output.require(variable, key, why)
        return required_variable(variable)

    def keep(self, group: str, name: str, spelling: str = "") -> None:
        """Write one of a Trainer source's own arguments as it was."""
        assert self.source is not None
        each = self.source.stated.get(name) or self.source.foreign[name]
        setting, spelling = self.source.draft.settings[each.spelling], spelling or name
        value = self.source.value(name) if name in self.source.stated else each.value
        was_read = setting.starts_from or any(weight(key) != "reporting" for key in setting.keys)
        values: list[Any]
        if not was_read and not self.has(spelling) and (changing := changing_words(self.output, setting)):
            values = changing
        elif isinstance(value, Unknown):
            values = [self.required(spelling, None, value.reason)]
        elif each.words == []:
            values = []
        else:
            values = value if isinstance(value, list) else [value]
        self.add(group, spelling, *values)
        self.output.carry(setting, f"--{spelling}")


def _as_parsed(value: object) -> object:
    """A value in the form that the Trainer's parser reads."""
    if isinstance(value, str) and value.startswith("~/"):
        return ShellCode(f"~/{word(value[2:])}")
    if isinstance(value, bool):
        return str(value).lower()
    return json.dumps(plain(value)) if isinstance(value, dict | list) else value
