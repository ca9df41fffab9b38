"""The base of every part of the Plan, and the properties that each of its keys declares."""

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BaseModel, ConfigDict, Field

Count = Annotated[int, Field(ge=1, le=2**62)]
Amount = Annotated[float, Field(ge=0)]
Fraction = Annotated[float, Field(ge=0, le=1)]

Weight = Literal["training", "layout", "rounding", "model"]
"""What a difference at a key changes: what is trained, speed and memory, rounding, or the model."""


@dataclass(frozen=True, slots=True)
class KeyProperties:
    """What a key of the Plan means for a translation, and for the reference."""

    description: str
    unit: str
    weight: Weight | None
    """None where the section's weight holds."""
    neutral: object
    """The value at which the feature is off, if any. A job has it unless it says otherwise."""
    if_missing: str
    """For a key that every job has: why it is unknown where a reader did not find it."""


def key_field(
    description: str,
    *,
    unit: str = "",
    weight: Weight | None = None,
    neutral: object = None,
    if_missing: str = "",
    alias: str | None = None,
) -> Any:
    """A field of a Section. After adding one, run `scripts/regenerate.py`, which updates `PlanKey`."""
    field: Any = Field(None, description=description, alias=alias)
    field.metadata.append(KeyProperties(description, unit, weight, neutral, if_missing))
    return field


class Section(BaseModel):
    """One part of the Plan. A field is None where it is unknown or does not apply; its origin tells which."""

    weight: ClassVar[Weight] = "training"

    model_config = ConfigDict(
        validate_assignment=True,
        populate_by_name=True,
        extra="forbid",
        allow_inf_nan=False,
        defer_build=True,
    )
