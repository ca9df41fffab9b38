"""What a reader hands on: the Plan, and every setting that it was made from."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from cfgx.base.findings import Finding
from cfgx.base.values import Position
from cfgx.schemas.plan import Origin, Plan

if TYPE_CHECKING:
    from cfgx.job.job import Job

# What a setting does where the Plan has no key for it.
Role = Literal["inert", "unknown", "default", "training", "model", "data", "speed", "outside"]


class Setting:
    """One flag, key or argument of the source, under its own spelling. It gets one row of the ledger."""

    __slots__ = ("keys", "name", "note", "position", "role", "schema", "schema_key", "stated", "value")

    def __init__(
        self, name: str, value: Any, position: Position | None, schema: str, schema_key: str, *, stated: bool
    ) -> None:
        self.name = name
        self.value = value
        self.position = position
        self.schema = schema
        self.schema_key = schema_key
        self.stated = stated
        self.keys: list[str] = []
        self.role: Role | None = None
        self.note = ""

    def __repr__(self) -> str:
        return f"Setting({self.name}={self.value!r})"


@dataclass(frozen=True)
class Reading:
    """A job as it will really run."""

    dialect: str
    release: str | None
    path: str
    plan: Plan
    origins: dict[str, Origin]
    settings: list[Setting]
    findings: list[Finding]
    native: dict[str, Any]
    """The source's own settings, untranslated, for its smoke driver."""
    consistent: bool
    """False where the batch or the layout does not divide, so that no framework could run it."""
    job: Job = field(repr=False, compare=False)
    parts: dict[str, Any] = field(repr=False, compare=False)
    """What the reader parsed on the way, for its dialect's rules and edits. Neither is public."""

    def is_unknown(self, key: str) -> bool:
        origin = self.origins.get(key)
        return origin is not None and origin.kind == "unknown"

    def unknown_keys(self, section: str = "") -> list[str]:
        return [key for key in self.origins if key.startswith(section) and self.is_unknown(key)]

    def to_json(self) -> dict[str, Any]:
        return {
            "dialect": self.dialect,
            "release": self.release,
            "path": self.path,
            "plan": self.plan.to_json(),
            "origins": {key: origin.to_json() for key, origin in self.origins.items()},
            "findings": [finding.to_json() for finding in self.findings],
        }
