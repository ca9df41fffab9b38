"""The places of a job's data, as words of the written launch.sh."""

from __future__ import annotations

from cfgx.codegen.shell import ShellCode, required_variable, word
from cfgx.schemas.key_types import PlanKey
from cfgx.translator.data import constant_of, place_texts
from cfgx.translator.launch.words import setting_words
from cfgx.translator.output import Output


def place_words(output: Output, key: PlanKey, flag: str) -> list[ShellCode]:
    """The values of `flag`: the source's own words where it states `key`, so that its variables stay."""
    origin, value = output.reading.origins[key], output.plan.get(key)
    setting = next((each for each in output.reading.settings if each.name == origin.setting), None)
    if setting is not None and setting.stated:
        return setting_words(output, setting)
    if value is None:
        name = constant_of(flag)
        output.require(name, key)
        return [required_variable(name)]
    return [ShellCode(word(text)) for text in place_texts(key, value)]
