"""The base of every part of the Plan, and the properties that each of its keys declares."""

import math
from functools import cache
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, get_args, get_origin

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

Count = Annotated[int, Field(ge=1, le=2**62)]
Amount = Annotated[float, Field(ge=0)]
Fraction = Annotated[float, Field(ge=0, le=1)]

Weight = Literal["training", "layout", "rounding", "model", "reporting"]
"""What a difference at a key changes: what is trained, speed and memory, rounding, the model, or only what
is logged, evaluated and saved."""


class KeyProperties(NamedTuple):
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

    def assign(self, name: str, value: object) -> None:
        """As `setattr`, but without building the whole section's validator, which is slow."""
        try:
            valid = _validated(self.__pydantic_fields__[name].annotation, value)
        except ValidationError:
            setattr(self, name, value)  # raises the error that names the field
        else:
            vars(self)[name] = valid
            self.model_fields_set.add(name)


def _validated(annotation: Any, value: object) -> object:
    """A key's annotation is `KIND | None`, and holds its bounds."""
    kind = get_args(annotation)[0]
    if value is None or (type(value) is kind and kind in (bool, int, str)):
        return value
    if type(value) is str and get_origin(kind) is Literal and value in get_args(kind):
        return value
    return value if _is_number_in_bounds(kind, value) else _adapter(kind).validate_python(value)


def _is_number_in_bounds(kind: Any, value: Any) -> bool:
    """Most numbers are plainly valid, and a validator takes a millisecond to build."""
    plain, *fields = get_args(kind) if get_origin(kind) is Annotated else (kind,)
    if type(value) is not plain or not (plain is int or (plain is float and math.isfinite(value))):
        return False
    bounds = (bound for field in fields for bound in getattr(field, "metadata", [field]))
    return all(
        value >= bound.ge if hasattr(bound, "ge") else hasattr(bound, "le") and value <= bound.le
        for bound in bounds
    )


@cache
def _adapter(kind: Any) -> TypeAdapter[object]:
    return TypeAdapter(kind, config=ConfigDict(allow_inf_nan=False))
