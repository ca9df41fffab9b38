"""Asks the translator what each key stands for. `counterparts.json` keeps the answer, since asking takes seconds."""

from __future__ import annotations

import json
from typing import Any

from cfgx.base.findings import CfgxError
from cfgx.reference.probes import PROBES
from cfgx.reference.sweep import sweep
from cfgx.schemas.keys import NAMES, schema
from cfgx.translator.dialects import TARGETS
from cfgx.translator.reading import Reading, Setting
from cfgx.translator.round_trip import read_back
from cfgx.translator.write import write_job

Meaning = dict[str, Any]
"""Plan keys, each with the value that a switch gives it, or None where that depends on the setting's value."""


class _Answers:
    def __init__(self) -> None:
        self.meanings: dict[str, Meaning] = {}
        self.spellings: dict[str, list[list[Any]]] = {}
        self.written: dict[str, str | None] = {}
        self.carried: dict[str, str] = {}
        self._deciding: set[str] = set()

    def learn(self, reading: Reading, *, only_gaps: bool) -> None:
        """With `only_gaps`, a spelling is kept only for a Plan key that the dialect has none for yet."""
        for setting in reading.settings:
            if not setting.keys or setting.role == "inert":
                continue
            decided = [k for k in setting.keys if k in reading.origins and _decides(reading, setting, k)]
            meaning = _meaning(reading, setting, decided) if decided else dict.fromkeys(setting.keys[:1])
            place = _place(setting)
            if place and place not in self._deciding:
                self.meanings[place] = meaning
                self._deciding.update([place] if decided else [])
            for key, value in meaning.items() if decided and setting.stated else ():
                known = self.spellings.setdefault(f"{reading.dialect} {key}", [])
                is_gap = not any(each[1] and value in (None, each[2]) for each in known)
                if (is_gap or not only_gaps) and setting.name not in (each[0] for each in known):
                    known.append([setting.name, place, value])

    def convert(self, reading: Reading, target: str) -> None:
        output = write_job(reading, target)
        for key, outcome in output.outcomes.items():
            if self.written.get(f"{target} {key}") is None:
                self.written[f"{target} {key}"] = outcome.target
        for setting in reading.settings:
            if (place := _place(setting)) and (found := output.carried.get(setting.name)) and found.target:
                self.carried.setdefault(f"{target} {place}", found.target)
        self.learn(read_back(output, "out"), only_gaps=True)


def probe() -> str:
    """The text of `counterparts.json`."""
    answers = _Answers()
    readings = [each.read() for each in PROBES]
    for reading in readings:
        answers.learn(reading, only_gaps=False)
    for reading in readings:
        for target in TARGETS:
            if target != reading.dialect:
                answers.convert(reading, target)
    for each in sweep():
        try:
            answers.learn(each.read(), only_gaps=True)
        except CfgxError:
            continue  # a sample value that makes no job says nothing about its key
    parts = {name: getattr(answers, name) for name in ("meanings", "spellings", "written", "carried")}
    sections = (
        f'"{name}": {{\n'
        + ",\n".join(f"{json.dumps(k)}: {json.dumps(part[k])}" for k in sorted(part))
        + "\n}"
        for name, part in parts.items()
    )
    return "{\n" + ",\n".join(sections) + "\n}\n"


def _decides(reading: Reading, setting: Setting, key: str) -> bool:
    return reading.origins[key].setting == setting.name


def _place(setting: Setting) -> str | None:
    for table in (setting.schema, "torch"):
        if table in NAMES and (key := schema(table).get(setting.schema_key)):
            return f"{table} {key.name}"
    return None


def _meaning(reading: Reading, setting: Setting, keys: list[str]) -> Meaning:
    """A number stands for the numbers that it decides, and a word for the choices; the rest follows from those."""
    values = {key: reading.plan.get(key) for key in keys}
    if _is_number(setting.value):
        chosen = [key for key in keys if _is_number(values[key])]
    else:
        chosen = [key for key in keys if not key.startswith("schedule.") or isinstance(values[key], str)]
        chosen = [key for key in chosen if key != "schedule.warmup" or "schedule.decay" not in chosen]
    if setting.value is True and setting.stated:
        return {key: values[key] if isinstance(values[key], str) else None for key in (chosen or keys)[:1]}
    return dict.fromkeys(chosen or keys)


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)
