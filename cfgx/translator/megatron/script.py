"""launch.sh under construction: flags in named arrays, each written once."""

from __future__ import annotations

from typing import Any

from cfgx.base.values import Unknown
from cfgx.codegen.shell import FlagArrays, ShellCode, required_variable, words
from cfgx.schemas.key_types import PlanKey
from cfgx.schemas.keys import schema
from cfgx.schemas.plan_keys import expand, weight
from cfgx.translator.launch.words import setting_words
from cfgx.translator.megatron.spellings import current_choice, current_flag
from cfgx.translator.output import Keys, Output
from cfgx.translator.partial import Partial
from cfgx.translator.reading import Setting

GROUPS = ("MODEL", "PARALLEL", "TRAINING", "SCHEDULE", "PRECISION", "DATA", "OTHER")
_INPUT_NAMES = {"--lr": "LEARNING_RATE"}


class MegatronScript:
    """Writes Megatron's flags from the Plan or from the source's own, and records what became of each key."""

    def __init__(self, output: Output) -> None:
        self.output = output
        self.plan = output.plan
        self.tensor: int = output.plan.get("parallel.tensor")
        self.preamble: list[str] = []
        self.arrays = FlagArrays(GROUPS)
        reading = output.reading
        self.has_megatron_source = reading.dialect == "megatron" and reading.dialect_job.front_end is None
        """Whether the source runs Megatron's own programs, with their loss and data."""
        self.source = {
            setting.schema_key: setting
            for setting in output.reading.settings
            if setting.schema == "megatron" and setting.stated and setting.role not in ("inert", "unknown")
        }
        """A Megatron source's own flags that took effect."""

    def has(self, *flags: str) -> bool:
        return self.arrays.has(*flags)

    def says(self, flag: str, *values: str) -> bool:
        """Whether the flag is written with one of these values."""
        wanted = [words(flag, value) for value in values]
        return any(lines.get(flag) in wanted for lines in self.arrays.groups.values())

    def offers(self, flag: str) -> bool:
        """Whether the target's release has this flag."""
        return schema("megatron")[flag].exists_in(self.output.release)

    def is_known(self, key: PlanKey) -> bool:
        return self.plan.get(key) is not None

    def is_unknown(self, key: PlanKey) -> bool:
        return self.output.reading.is_unknown(key)

    def add(self, group: str, flag: str, *values: Any, keys: Keys = ()) -> None:
        """Write a flag, unless it is there already; `keys` are then exact."""
        if not self.offers(flag):
            note = f"Megatron {self.output.release} has no {flag}"
            for key in expand(*((keys,) if isinstance(keys, str) else keys)):
                record = self.output.changed if weight(key) in ("training", "model") else self.output.manual
                record(key, None, note)
            return
        self.arrays.add(group, flag, words(flag, *values))
        self.output.exact(keys, flag)

    def put(self, group: str, flag: str, key: PlanKey) -> None:
        """Write a key's value; a required input where it is not known."""
        value = self.plan.get(key)
        if value is None:
            self.ask(group, flag, key)
        else:
            self.add(group, flag, value, keys=key)

    def offer(self, group: str, flag: str, key: PlanKey) -> None:
        """The same for a key that may not apply to the job."""
        if key in self.output.reading.origins:
            self.put(group, flag, key)

    def ask(self, group: str, flag: str, key: PlanKey | None, why: str = "") -> None:
        if not self.has(flag):
            self.add(group, flag, self.required(_input_name(flag), key, why))
        if key is not None:
            self.output.exact(key, flag, "it is a required input of the converted job")

    def required(self, name: str, key: PlanKey | None, why: str = "") -> ShellCode:
        """Make a variable a required input. `why` is cfgx's own text."""
        self.output.require(name, key, why)
        return required_variable(name, why)

    def drop(self, flag: str) -> None:
        self.arrays.drop(flag)
        if flag in self.source:
            self.output.carried.pop(self.source[flag].name, None)

    def was_used(self, flag: str) -> bool:
        return flag in self.source and bool(self.source[flag].keys)

    def keep(self, group: str, flag: str, keys: Keys = ()) -> bool:
        """Write a Megatron source's own flag, if it has that one and the Plan was made from it."""
        if self.was_used(flag) and self.carry(group, self.source[flag]):
            self.output.exact(keys, flag)
            return True
        return False

    def carry(self, group: str, setting: Setting) -> str | None:
        """Write one of a Megatron source's settings in today's spelling, and return that spelling."""
        current, value = current_flag(setting.schema_key, self.output.reading.release), setting.value
        if current is None or not self.offers(current[0]) or (current[1].nargs == 0 and value is not True):
            return None
        flag, key = current
        values: list[Any]
        is_text = key.type == "str" and key.nargs != 0 and not key.choices
        if is_text or (isinstance(value, Partial) and not key.choices):
            values = list(setting_words(self.output, setting))
        elif isinstance(value, Unknown | Partial):
            values = [self.required(_input_name(flag), None)]
        elif key.nargs == 0:
            values = []
        else:
            items = value if isinstance(value, list) else [value]
            values = [current_choice(key, item) if isinstance(item, str) else item for item in items]
        if None in values:
            return None
        self.add(group, flag, *values)
        return flag


def _input_name(flag: str) -> str:
    return _INPUT_NAMES.get(flag) or flag[2:].upper().replace("-", "_")
