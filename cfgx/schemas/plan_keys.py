"""What each key of the Plan means for a translation."""

from functools import cache

from cfgx.schemas.key_types import PlanKey, PlanSection
from cfgx.schemas.plan import FIELDS, is_plan_key
from cfgx.schemas.section import Weight

NO_LIMIT = 1e20
"""A clipping limit from here up never acts. It says "do not clip" to an engine that takes 0 as a limit."""

DATASET_SIZE_INPUT = "--dataset-size"
WORLD_SIZE_INPUT = "--world-size"

# `convert` stops without these, and asks for them in this order.
# Any other unknown becomes a required input of the output.
ESSENTIAL: tuple[PlanKey, ...] = (
    "parallel.world",
    "parallel.tensor",
    "parallel.pipeline",
    "parallel.context",
    "parallel.data",
    "batch.micro",
    "batch.accumulation",
    "batch.global",
    "batch.ramp",
    "precision.dtype",
    "sharding.stage",
    "offload.optimizer",
    "offload.parameters",
)

NEUTRAL: dict[PlanKey, object] = {
    key: field.properties.neutral for key, field in FIELDS.items() if field.properties.neutral is not None
}


def weight(key: PlanKey) -> Weight:
    """What a difference at `key` changes."""
    return FIELDS[key].weight


def expand(*names: PlanKey | PlanSection) -> list[PlanKey]:
    """The keys that `names` stand for, where a section's name stands for all of its keys."""
    keys: list[PlanKey] = []
    for name in names:
        keys += [name] if is_plan_key(name) else _keys_of(name)
    return keys


@cache
def _keys_of(section: str) -> list[PlanKey]:
    keys = [key for key, field in FIELDS.items() if field.section == section]
    if not keys:
        raise KeyError(section)
    return keys
