"""launch.sh under construction: the Trainer's flags in named arrays, each written once."""

from __future__ import annotations

import json
import re
import shlex
from typing import Any

from cfgx.base.values import Unknown
from cfgx.schemas.keys import schema
from cfgx.translator.huggingface import SCHEMA
from cfgx.translator.huggingface.arguments import Arguments
from cfgx.translator.ledger import plain
from cfgx.translator.output import Keys, Output
from cfgx.translator.pytorch.module import number, whole

GROUPS = ("BATCH", "OPTIMIZER", "SCHEDULE", "MEMORY", "OTHER")


class Code(str):
    """Shell text that is written as it is."""


def beside(name: str) -> Code:
    return Code(f'"$HERE/{name}"')


class Script:
    def __init__(self, output: Output) -> None:
        self.output, self.plan = output, output.plan
        self.groups: dict[str, dict[str, str]] = {group: {} for group in GROUPS}
        self.methods: list[str] = []
        """Those that the Trainer needs where its arguments fall short."""
        self.source: Arguments | None = None
        if output.reading.dialect == SCHEMA:
            self.source = output.reading.parts["arguments"]

    def has(self, name: str) -> bool:
        return any(name in lines for lines in self.groups.values())

    def offers(self, name: str) -> bool:
        """Whether the target's release has this argument."""
        key = schema(SCHEMA).get(name)
        return key is not None and key.exists_in(self.output.release)

    def add(self, group: str, name: str, *values: Any, keys: Keys = ()) -> None:
        """Write a flag, unless it is there already; `keys` are then exact."""
        if not self.has(name):
            self.groups[group][name] = " ".join([shlex.quote(f"--{name}"), *map(_text, values)])
        self.output.exact(keys, f"--{name}")

    def put(self, group: str, name: str, key: str, variable: str = "") -> None:
        """Write a key's value; a required input where it is not known."""
        value = self.plan.get(key)
        self.add(group, name, self.required(variable or name, key) if value is None else value, keys=key)
        if value is None:
            self.output.exact(key, f"--{name}", "a required input of the output")

    def required(self, name: str, key: str | None, why: str = "") -> Code:
        """Inside `${NAME:?...}` nothing of the user's could stay inert, so the reason is not repeated."""
        variable = re.sub(r"\W", "_", name, flags=re.ASCII).upper()
        self.output.require(variable, key, why)
        return Code(f'"${{{variable}:?the source does not settle it}}"')

    def keep(self, group: str, name: str, spelling: str = "") -> None:
        """Write one of a Trainer source's own arguments as it was."""
        assert self.source is not None
        each = self.source.stated.get(name) or self.source.foreign[name]
        setting, spelling = self.source.draft.settings[each.spelling], spelling or name
        value = self.source.value(name) if name in self.source.stated else each.value
        if isinstance(value, Unknown):
            values = [self.required(spelling, None, value.reason)]
        else:
            values = [] if each.words == [] else value if isinstance(value, list) else [value]
        self.add(group, spelling, *values)
        self.output.carry(setting, f"--{spelling}")

    def arrays(self) -> dict[str, str]:
        """Each array that has flags, by its name."""
        return {
            f"{group}_ARGS": "\n".join([f"{group}_ARGS=(", *(f"    {line}" for line in lines.values()), ")"])
            for group, lines in self.groups.items()
            if lines
        }


def _text(value: Any) -> str:
    if isinstance(value, Code):
        return value
    if isinstance(value, str) and value.startswith("~/"):
        return f"~/{shlex.quote(value[2:])}"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return str(whole(value)) if 2 <= abs(value) < 1e15 and value.is_integer() else number(value)
    return shlex.quote(json.dumps(plain(value)) if isinstance(value, dict | list) else str(value))
