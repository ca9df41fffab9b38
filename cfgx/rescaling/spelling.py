"""A change to the Plan, as changes to the job's own settings.

A dialect's file in `dialects/`, named as its translator folder, may define any of:

- `spell(reading, key, plan)`: the changes that give `key` its value in `plan`, or None for the default;
- `growable(reading)`: the parallel degrees that may rise;
- `resuming(before, plan)`: why a checkpoint would not load under `plan`, and what to do, or None;
- `caveats(original, edited)`: findings on the edited job that only this dialect has.
"""

from __future__ import annotations

from collections.abc import Iterator
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from cfgx.base.findings import Finding
from cfgx.editing.changes import Remove, Set
from cfgx.editing.editor import Editor
from cfgx.editing.literals import same
from cfgx.rescaling.layouts import DEGREES
from cfgx.rescaling.settings import behind
from cfgx.schemas.key_types import PlanKey
from cfgx.schemas.plan import Plan
from cfgx.translator.dialects import DIALECTS
from cfgx.translator.reading import Reading

# In the order in which scripts compute one from another.
SPELLED: tuple[PlanKey, ...] = (
    *DEGREES,
    "batch.micro",
    "batch.accumulation",
    "batch.global",
    "parallel.data",
    "recompute.mode",
    "sharding.stage",
    "offload.optimizer",
    "offload.parameters",
    "offload.fraction",
)


def changes_for(reading: Reading, plan: Plan) -> Iterator[Set | Remove]:
    """Every value is absolute, and one that stays is named too, as an edit to another may disturb it."""
    spell = _own(reading, "spell")
    for key in SPELLED:
        is_kept = plan.get(key) == reading.plan.get(key)
        if plan.get(key) is None or (is_kept and not key.startswith(("batch.", "parallel."))):
            continue
        changes = spell(reading, key, plan) if spell else None
        yield from _as_stated(reading, key, plan) if changes is None else changes


def growable(reading: Reading) -> tuple[PlanKey, ...]:
    own = _own(reading, "growable")
    return tuple(own(reading)) if own else ()


def resuming(before: Reading, plan: Plan) -> tuple[str, str] | None:
    own = _own(before, "resuming")
    return own(before, plan) if own else None


def dialect_caveats(original: Editor, edited: Editor) -> list[Finding]:
    own = _own(original.reading, "caveats")
    return list(own(original, edited)) if own else []


def _as_stated(reading: Reading, key: PlanKey, plan: Plan) -> list[Set]:
    """The settings that hold the key's value as it is, and the one whose default does."""
    old, new = reading.plan.get(key), plan.get(key)
    origin = reading.origins.get(key)
    names = [setting.name for setting in behind(reading, key) if same(setting.value, old)]
    if old != new and origin and origin.setting and origin.kind == "default":
        names[:0] = [s.name for s in reading.settings if s.name == origin.setting and same(s.value, old)]
    return [Set(name, new) for name in names]


def _own(reading: Reading, name: str) -> Any:
    module = f"{__package__}.dialects.{DIALECTS[reading.dialect].folder}"
    return getattr(import_module(module), name, None) if find_spec(module) else None
