"""Each front end's arguments, as `scripts/front_ends` extracts them from its real argument classes."""

import json
import os
from functools import cache
from typing import Any, NamedTuple

from cfgx.schemas.releases import DATA

FOLDER = os.path.join(DATA, "front_ends")
_TRL_METHODS = "SFT DPO GRPO KTO Reward RLOO AsyncGRPO BCO CPO GKD GOLD NashMD OnlineDPO ORPO PRM XPO"
TRL_CONFIGS = tuple(f"{method}Config" for method in _TRL_METHODS.split())
"""TRL's subclasses of TrainingArguments whose constructor's call is read."""


class FrontEndTable(NamedTuple):
    release: str
    """The release that was read."""
    defaults: dict[str, Any]
    """Its own arguments, and those of the Trainer to which it gives another default."""
    choices: dict[str, list[Any]]
    commands: dict[str, dict[str, Any]]
    """What a subcommand or a release adds to `defaults`, or changes in them."""
    presets: dict[str, dict[str, Any]]
    """The built-in configs that an argument can name: `presets["deepspeed"]["zero3"]`."""
    history: dict[str, dict[str, Any]]
    """For a subcommand's arguments that came, went or changed: the value from each release on, in a list that
    is empty while the argument does not exist. `history["sft"]["max_length"]["0.16.1"]` is `[1024]`."""
    former: dict[str, dict[str, Any]]
    """By earlier release, newest first: the arguments and defaults that the later ones lack."""
    models: dict[str, list[str]]
    """How the names begin of the kinds of model that it treats in their own way."""


@cache
def front_end_table(name: str) -> FrontEndTable:
    with open(os.path.join(FOLDER, f"{name}.json"), encoding="utf-8") as file:
        table = json.load(file)
    return FrontEndTable(table["release"], *(table.get(part, {}) for part in FrontEndTable._fields[1:]))
