"""A program's parsed arguments: what is stated, else its own default, else the table's."""

from __future__ import annotations

from typing import Any, NamedTuple

from cfgx.base.values import Position, Unknown, first_unknown
from cfgx.schemas.key_types import PlanKey
from cfgx.schemas.keys import Key, schema
from cfgx.translator.draft import Draft
from cfgx.translator.paddle.command_line import PaddleArgument, PaddleCommandLine
from cfgx.translator.paddle.script import PaddleScript
from cfgx.translator.reading import Role, Setting

WORDS = dict.fromkeys(("yes", "true", "t", "y", "1"), True) | dict.fromkeys(
    ("no", "false", "f", "n", "0"), False
)
_KINDS = {"int": "an integer", "float": "a number", "bool": "true or false"}
_LARGEST = 2**62


class IdleSetting(NamedTuple):
    """A setting that asks for something which then does not happen."""

    setting: Setting
    why: str
    hint: str


class PaddleArguments:
    """The value that a program sees for each of its arguments, and the setting behind it.

    They are asked for without dashes. Of several names for one thing, the stated one counts.
    """

    def __init__(
        self, draft: Draft, line: PaddleCommandLine, script: PaddleScript, release: str | None
    ) -> None:
        self.draft, self.line, self.script, self.release = draft, line, script, release
        self.stated: dict[str, PaddleArgument] = {}
        self.idle: list[IdleSetting] = []
        self._values: dict[str, Any] = {}
        self._complaints: dict[str, Unknown] = {}
        for argument in line.arguments:
            self._bind(argument)
        for name, argument in self.stated.items():
            setting = draft.state(
                argument.spelled, self._values[name], argument.position, schema_key=f"--{name}"
            )
            if self.key(name) is None and name in script.declared:
                draft.mark(setting, "unknown", "the program's own argument, whose effect is not read")

    def key(self, name: str) -> Key | None:
        key = schema("paddle").get(f"--{name}")
        return key and key.at(self.release)

    def first(self, *names: str) -> str:
        return next((name for name in names if name in self.stated), names[0])

    def spelled(self, *names: str) -> str:
        name = self.first(*names)
        return self.stated[name].spelled if name in self.stated else f"--{name}"

    def value(self, *names: str) -> Any:
        name = self.first(*names)
        if name in self.script.overwritten:
            return Unknown(f"the program itself sets {name}", self.script.overwritten[name])
        if name in self._complaints:
            complaint = self._complaints[name]
            self.draft.report(
                "error",
                "invalid-value",
                complaint.reason,
                complaint.position,
                "Correct the value.",
                about=(self.spelled(name),),
            )
        if name in self._values:
            return self._values[name]
        if self.line.hidden is not None:
            return self.line.hidden
        if name in self.script.declared and self.script.declared[name].default is not None:
            return self._own_default(name)
        key = self.key(name)
        return key.default if key and key.exists_in(self.release) else None

    def _own_default(self, name: str) -> Any:
        declared, key = self.script.declared[name], self.key(name)
        if key is None or key.type not in ("int", "float") or isinstance(declared.default, Unknown):
            return declared.default
        try:
            return _typed(declared.default, key.type)
        except ValueError as complaint:
            return Unknown(f"the default of --{name} {complaint}", declared.position)

    def setting(self, *names: str) -> Setting:
        name = self.first(*names)
        if name in self.stated:
            return self.draft.settings[self.stated[name].spelled]
        declared = self.script.declared.get(name)
        note = f"declared at {declared.position}" if declared and declared.default is not None else ""
        return self.draft.default(f"--{name}", self.value(name), note)

    def settings(self, *names: str) -> list[Setting]:
        """Those that are stated."""
        return [self.setting(name) for name in names if name in self.stated]

    def behind(self, *names: str) -> list[Setting]:
        return self.settings(*names) or [self.setting(names[0])]

    def take(self, key: PlanKey, *names: str) -> Any:
        return self.draft.put(key, self.value(*names), self.setting(*names))

    def mark(self, role: Role, note: str, *names: str) -> None:
        for setting in self.settings(*names):
            self.draft.mark(setting, role, note)

    def defeat(self, why: str, hint: str, *names: str) -> None:
        """Mark what has no effect, and keep for the rules each that asks for more than the default."""
        self.mark("inert", why, *names)
        for name in filter(self.stated.__contains__, names):
            value, key = self._values[name], self.key(name)
            if not isinstance(value, Unknown) and value and key and value != key.default:
                self.warn(name, why, hint)

    def warn(self, name: str, why: str, hint: str) -> None:
        self.idle += [IdleSetting(setting, why, hint) for setting in self.settings(name)]

    def position(self, *names: str) -> Position | None:
        return next((setting.position for setting in self.settings(*names)), None)

    def is_bare_and_false(self, name: str) -> bool:
        return (
            not self.stated[name].values
            and self._values[name] is False
            and "no_" not in self.spelled(name)[:5]
        )

    def texts(self) -> dict[str, Any]:
        """Each argument as it was written, for the smoke driver; the program's own defaults first."""
        declared = {name: each.default for name, each in self.script.declared.items() if self.key(name)}
        found = {name: [default] for name, default in declared.items() if default is not None}
        for name, argument in self.stated.items():
            if not isinstance(self._values[name], Unknown) and self.key(name):
                own = not argument.values and (name in declared or argument.name != name)
                found[name] = [self._values[name]] if own else argument.values
        return found

    def _bind(self, argument: PaddleArgument) -> None:
        name = argument.name
        negated = self.key(name[3:]) if name.startswith("no_") and not self.key(name) else None
        name = name[3:] if negated and negated.type == "bool" else name
        self._complaints.pop(name, None)
        try:
            value = self._convert(argument) if name == argument.name else False
        except ValueError as complaint:
            value = self._complaints[name] = Unknown(f"{argument.spelled} {complaint}", argument.position)
        earlier = self.stated.pop(name, None)
        if argument.condition is not None and (earlier is None or self._values[name] != value):
            value = first_unknown((argument.condition, value))
        elif earlier is not None and self._values[name] != value:
            label = f"{earlier.spelled} (overridden)"
            while label in self.draft.settings:
                label += "'"
            setting = self.draft.state(label, self._values[name], earlier.position, schema_key=f"--{name}")
            self.draft.mark(
                setting, "inert", f"{argument.spelled} comes later, at {argument.position}, and overrides it"
            )
        self.stated[name], self._values[name] = argument, value

    def _convert(self, argument: PaddleArgument) -> Any:
        key, values = self.key(argument.name), argument.values
        if (unknown := first_unknown(values)) is not None:
            return unknown
        if key is None or key.type not in (*_KINDS, "str"):
            return values[0] if len(values) == 1 else values or True
        if not values:
            declared = self.script.declared.get(argument.name)
            if declared is not None and declared.bare is not None:
                return declared.bare
            if key.type != "bool" or key.nargs is None:
                raise ValueError("has no value")
            return key.nargs == 0 or bool(key.const)
        if key.type == "str":
            return " ".join(map(str, values)) if not argument.in_file else values[0]
        if argument.name == "continue_training" and key.nargs is None:
            return values[0] != ""  # ERNIE's parser gives the word to bool()
        return _typed(values[0], key.type)


def _typed(value: Any, kind: str) -> Any:
    if kind == "int" and isinstance(value, float) and value.is_integer():
        value = int(value)
    text = str(value)
    try:
        if kind == "bool":
            return (WORDS | {"on": True, "off": False})[text.lower()]
        number = int(text) if kind == "int" else float(text)
    except (KeyError, ValueError):
        raise ValueError(f"takes {_KINDS[kind]}, not {text!r:.40}") from None
    if not abs(number) < _LARGEST:
        raise ValueError("is too large")
    return number
