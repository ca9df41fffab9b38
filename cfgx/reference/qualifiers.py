"""How a key's value relates to the Plan key that it sets, where the two are not simply the same.

A test reads the probes, and fails on a key that converts its value and has no words in its dialect's folder.
"""

from __future__ import annotations

from cfgx.reference.dialects import references
from cfgx.schemas.descriptions import PLAN, describe
from cfgx.schemas.key_types import PlanKey
from cfgx.schemas.keys import Key

_COUNTED = ("steps", "samples", "tokens")


def qualifier(name: str, key: Key | None, plan_key: PlanKey) -> str:
    """A few words on how the setting `name` gives `plan_key`; none where it gives it as it stands."""
    # Every dialect's, since one may share a class's arguments with another.
    for reference in references():
        for ending, words in reference.qualifiers.get(plan_key, {}).items():
            if f".{key.name if key else name}".endswith(f".{ending}"):
                return words
    unit = describe(key.schema, key.name)[0] if key else ""
    wanted = describe(PLAN, plan_key)[0]
    return f"in {unit}" if unit != wanted and unit in _COUNTED and wanted in _COUNTED else ""
