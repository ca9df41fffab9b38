"""The arguments in which a front end differs from the Trainer or the Megatron under it."""

from __future__ import annotations

from collections.abc import Iterator
from importlib import import_module
from typing import Any, NamedTuple

from cfgx.job.launch.front_ends import FRONT_ENDS, FrontEndSigns
from cfgx.reference import places
from cfgx.reference.entries import Fact, ReferenceEntry
from cfgx.reference.history import shown
from cfgx.schemas.front_ends import front_end_table
from cfgx.schemas.keys import Key, schema
from cfgx.translator.front_end import FrontEnd

_AFFECTS = {"outside": "neither", "inert": "neither", "speed": "speed"}
_WORDS = {
    "neither": "neither training nor speed",
    "speed": "speed, memory or rounding",
    "training": "what is trained",
}


class FrontEndKey(NamedTuple):
    signs: FrontEndSigns
    name: str
    under: Key | None
    """The argument of the Trainer or of Megatron that it stands for."""
    defaults: dict[str, Any]
    """By subcommand; under "" for all of them."""
    presets: list[str]

    @property
    def is_renamed(self) -> bool:
        return self.under is not None and self.under.name.lstrip("-").replace("-", "_") != self.name

    @property
    def shown_defaults(self) -> str:
        groups: dict[str, list[str]] = {}
        for command, value in self.defaults.items():
            groups.setdefault("unset" if value is None else shown(value), []).append(command)
        return "; ".join(
            text if "" in where else f"{text} in {', '.join(where)}" for text, where in groups.items()
        )


def class_of(signs: FrontEndSigns) -> type[FrontEnd]:
    """A front end with commands for two dialects has the second one's name at the end of its own."""
    module = signs.name.removesuffix(f"_{signs.dialect}")
    module = f"front_ends.{module}" if signs.dialect == "huggingface" else module
    found = vars(import_module(f"cfgx.translator.{signs.dialect}.{module}")).values()
    return next(each for each in found if isinstance(each, type) and vars(each).get("name") == signs.name)


def front_end_keys(only: str | None = None) -> Iterator[FrontEndKey]:
    """With `only`, those of that name, so that a lookup imports no front end that lacks it."""
    for signs in FRONT_ENDS:
        table = front_end_table(signs.name)
        layers = {"": table.defaults, **table.commands}
        names = dict.fromkeys([*(name for layer in layers.values() for name in layer), *table.presets])
        for name in (name for name in names if only in (None, name)):
            theirs = class_of(signs).renames.get(name, name)
            spelling = f"--{theirs.lstrip('-').replace('_', '-')}" if signs.dialect == "megatron" else theirs
            under = None if name in class_of(signs).shadowed else schema(signs.dialect).get(spelling)
            defaults = {command: layer[name] for command, layer in layers.items() if name in layer}
            if under is not None:  # an unset default is worked out later, or left to the program under it
                defaults = {
                    where: each
                    for where, each in defaults.items()
                    if each not in (None, under.default or False)
                }
            key = FrontEndKey(signs, name, under, defaults, [*table.presets.get(name, ())] if under else [])
            if defaults or key.presets or key.is_renamed:
                yield key


def front_end_entry(key: FrontEndKey) -> ReferenceEntry:
    front, host = class_of(key.signs), "the Trainer" if key.signs.dialect == "huggingface" else "Megatron"
    title = front.title
    affects = key.under.affects if key.under else _AFFECTS.get(front.role_of(key.name)[0], "training")
    choices = front_end_table(key.signs.name).choices.get(key.name, [])
    if key.under is None:
        text = f"An argument of {title} that {host} does not have."
    elif key.is_renamed:
        text = f"The name that {title} has for `{key.under.name}` of {host}."
    else:
        text = f"{title} has a default or presets of its own for this argument of {host}."
    facts = [
        Fact("Default", [key.shown_defaults] if key.defaults else []),
        Fact("One of", [", ".join(map(shown, choices))] if choices else []),
        Fact("Presets", [", ".join(map(shown, key.presets))] if key.presets else []),
        Fact("Affects", [_WORDS[affects]]),
    ]
    data = {
        "front_end": key.signs.name,
        "stands_for": key.under.name if key.under else None,
        "default": key.defaults.get(""),
        "defaults": key.defaults,
        "choices": choices,
        "presets": key.presets,
        "affects": affects,
    }
    filled = [fact for fact in facts if fact.lines]
    return ReferenceEntry(
        "front-end", key.name, key.signs.dialect, text, filled, places.FRONT_ENDS_PAGE, data
    )
