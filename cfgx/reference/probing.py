"""Asks the translator what each key stands for. That takes seconds, so `counterparts.json` keeps it."""

from __future__ import annotations

import json
from typing import Any, Literal

from cfgx.base.findings import CfgxError
from cfgx.reference.dialects import all_probes, references
from cfgx.reference.places import CLASSES
from cfgx.schemas.key_types import PlanKey
from cfgx.schemas.keys import NAMES, schema
from cfgx.translator.dialects import TARGETS
from cfgx.translator.reading import Reading, Setting
from cfgx.translator.round_trip import read_back
from cfgx.translator.write import write_job

Meaning = dict[PlanKey, Any]
"""Plan keys, each with the value that a switch gives it; None where the setting's value decides."""
_FACTORS: tuple[PlanKey, ...] = ("batch.micro", "batch.accumulation", "batch.global")


class _Answers:
    """What has been learnt so far, as the sections of `counterparts.json`."""

    def __init__(self) -> None:
        self.meanings: dict[str, Meaning] = {}
        self.spellings: dict[str, list[list[Any]]] = {}
        self.written: dict[str, str] = {}
        self._certainty: dict[str, int] = {}

    def learn(self, reading: Reading, source: Literal["probe", "written", "sweep"]) -> None:
        """The probes have the usual spellings; the other sources only fill their gaps."""
        for setting in reading.settings:
            if not setting.keys or setting.role == "inert":
                continue
            decided = _decided(reading, setting)
            meaning = _meaning(reading, setting, decided) if decided else dict.fromkeys(setting.keys[:1])
            place, certainty = _place(setting), _certainty(setting, decided)
            if place and meaning and certainty > self._certainty.get(place, -1):
                self.meanings[place], self._certainty[place] = meaning, certainty
            for key, value in meaning.items() if decided and setting.stated else ():
                known = self.spellings.setdefault(f"{reading.dialect} {key}", [])
                is_gap = not any(each[1] and value in (None, each[2]) for each in known)
                is_own = source == "written" or (place or "").startswith(f"{reading.dialect} ")
                is_new = setting.name not in (each[0] for each in known)
                if is_new and (source == "probe" or (is_gap and is_own)):
                    known.append([setting.name, place, value, source == "written"])

    @property
    def indirect(self) -> dict[str, bool]:
        """The keys that share the fate of a Plan key, and never gave it its value."""
        return {place: True for place, certainty in self._certainty.items() if not certainty}

    def convert(self, reading: Reading, target: str) -> None:
        output = write_job(reading, target)
        for key, outcome in output.outcomes.items():
            if reading.plan.get(key) and outcome.target and f"{target} {key}" not in self.written:
                self.written[f"{target} {key}"] = outcome.target
        self.learn(read_back(output, "out"), "written")


def probe() -> str:
    """The text of `counterparts.json`."""
    answers = _Answers()
    readings = [each.read() for each in all_probes()]
    for reading in readings:
        answers.learn(reading, "probe")
    for reading in readings:
        for target in TARGETS:
            if target != reading.dialect:
                answers.convert(reading, target)
    for each in (job for reference in references() for job in reference.sweep()):
        try:
            answers.learn(each.read(), "sweep")
        except CfgxError:
            continue  # a sample value that makes no job says nothing about its key
    parts = {name: getattr(answers, name) for name in ("meanings", "spellings", "written", "indirect")}
    sections = (
        f'"{name}": {{\n'
        + ",\n".join(f"{json.dumps(k)}: {json.dumps(part[k])}" for k in sorted(part))
        + "\n}"
        for name, part in parts.items()
    )
    return "{\n" + ",\n".join(sections) + "\n}\n"


def _certainty(setting: Setting, decided: list[PlanKey]) -> int:
    """A stated value that decides a key shows more than a default does."""
    if not decided:
        return 0
    return 2 if setting.stated else 1


def _decided(reading: Reading, setting: Setting) -> list[PlanKey]:
    origins = reading.origins
    keys = [key for key in setting.keys if key in origins and origins[key].setting == setting.name]
    if keys and all(key in _FACTORS for key in keys):
        # One factor of the batch often decides another, which it must not pass for.
        return [key for key in _FACTORS if key in setting.keys and reading.plan.get(key) == setting.value]
    is_figure = setting.stated and _is_number(setting.value) and setting.value != 0
    if not keys and is_figure and setting.keys[0].startswith("schedule."):
        # A reader may credit a whole curve to the scheduler's name.
        return [
            key for key in origins if key.startswith("schedule.") and reading.plan.get(key) == setting.value
        ]
    return keys


def _place(setting: Setting) -> str | None:
    for table in (setting.schema, CLASSES):
        if table in NAMES and (key := schema(table).get(setting.schema_key)):
            return f"{table} {key.name}"
    return None


def _meaning(reading: Reading, setting: Setting, keys: list[PlanKey]) -> Meaning:
    """A number stands for the numbers that it decides, and a word for one choice; the rest only follows."""
    values = {key: reading.plan.get(key) for key in keys}
    if "schedule.warmup_end" in keys:
        keys = [key for key in keys if key not in ("schedule.warmup_start", "schedule.decay_start")]
    if _is_number(setting.value) or isinstance(setting.value, list | tuple):
        keys = [key for key in keys if not isinstance(values[key], bool)]
        chosen = [key for key in keys if _is_number(values[key]) and (values[key] or not setting.value)]
    else:
        chosen = ["schedule.decay"] if "schedule.decay" in keys else keys[:1]
    if setting.value is True and setting.stated:
        return {key: values[key] if isinstance(values[key], str) else None for key in chosen}
    offloaded = [key for key in keys if key.startswith("offload.") and values[key] not in (None, "none")]
    return dict.fromkeys([*chosen, *offloaded] or keys[:1])


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)
