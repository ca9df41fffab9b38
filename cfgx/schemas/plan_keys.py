"""What each key of the Plan means for a translation."""

from typing import Literal

from cfgx.schemas.key_types import PlanKey, PlanSection
from cfgx.schemas.plan import KEYS

NO_LIMIT = 1e20
"""A clipping limit from here up never acts. It says "do not clip" to an engine that takes 0 as a limit."""

WORLD_SIZE_INPUT = "--world-size"

# `convert` stops without these; any other unknown becomes a required input of the output.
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

# The value at which a feature is off, and which a job has unless it says otherwise.
NEUTRAL: dict[PlanKey, object] = {
    "batch.ramp": (),
    "batch.loss_mean": "micro-batch",
    "parallel.tensor": 1,
    "parallel.pipeline": 1,
    "parallel.context": 1,
    "parallel.expert": 1,
    "parallel.chunks": 1,
    "parallel.sequence": False,
    "parallel.tensor_mode": "1d",
    "precision.fp8": False,
    "sharding.stage": 0,
    "offload.optimizer": "none",
    "offload.parameters": "none",
    "recompute.mode": "none",
}

Weight = Literal["training", "layout", "rounding", "model"]

_WEIGHT_OF_KEY: dict[str, Weight] = {
    "batch.micro": "layout",
    "batch.accumulation": "layout",
    "precision.dtype": "training",
    "precision.fp8": "training",
    "run.seed": "rounding",
    "model.hidden_dropout": "training",
    "model.attention_dropout": "training",
}
_WEIGHT_OF_SECTION: dict[str, Weight] = {
    "parallel": "layout",
    "sharding": "layout",
    "offload": "layout",
    "recompute": "layout",
    "precision": "rounding",
    "model": "model",
}


def weight(key: PlanKey) -> Weight:
    """What a difference at `key` changes: what is trained, speed and memory, rounding, or the model."""
    return _WEIGHT_OF_KEY.get(key) or _WEIGHT_OF_SECTION.get(key.partition(".")[0], "training")


def expand(*names: PlanKey | PlanSection) -> list[PlanKey]:
    """The keys that `names` stand for, where a section's name stands for all of its keys."""
    keys: list[PlanKey] = []
    for name in names:
        found = [key for key in KEYS if name in (key, key.partition(".")[0])]
        if not found:
            raise KeyError(name)
        keys += found
    return keys
