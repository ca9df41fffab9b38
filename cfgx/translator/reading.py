"""What a reader hands on: the Plan, and every setting that it was made from."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from cfgx.base.findings import Finding
from cfgx.base.values import Position, Unknown
from cfgx.models.architecture import Architecture
from cfgx.schemas.key_types import PlanKey
from cfgx.schemas.plan import Origin, Plan
from cfgx.translator.driver_input import DriverInput

if TYPE_CHECKING:
    from cfgx.job.job import Job
    from cfgx.translator.front_end import FrontEnd
    from cfgx.translator.strays import StraySetting

# What a setting does where the Plan has no key for it. `own` is part of the user's own model or loss code.
# Two more are for code that cfgx does not follow: it `alters` the model or the loss, or is `unread` and may.
Role = Literal[
    "inert", "unknown", "default", "training", "model", "own", "alters", "unread", "data", "speed", "outside"
]
# A job loads from its `own` folder, which may be seen to hold a `saved` checkpoint, or from another's:
# the `weights` and the step without the optimizer, or the whole `run`. A written job's may be `converted`.
Loads = Literal["own", "saved", "weights", "run", "converted"]


class Setting:
    """One flag, key or argument of the source, under its own spelling. It gets one row of the ledger."""

    __slots__ = (
        "is_code",
        "is_own",
        "keys",
        "loads",
        "name",
        "note",
        "position",
        "role",
        "schema",
        "schema_key",
        "spelling",
        "starts_from",
        "stated",
        "stray",
        "topic",
        "value",
    )

    def __init__(
        self, name: str, value: Any, position: Position | None, schema: str, schema_key: str, *, stated: bool
    ) -> None:
        self.name = name
        """What the ledger calls it. No two settings of a job share a name."""
        self.spelling = name
        """What the job would write. It differs from `name` for a default that overrules a stated value."""
        self.value = value
        self.position = position
        self.schema = schema
        self.schema_key = schema_key
        self.stated = stated
        self.is_own = False
        """Whether the train script reads it, and not the framework."""
        self.starts_from = False
        """Whether it names the trained weights that the job starts from."""
        self.loads: Loads | None = None
        """Set where it names a checkpoint that the job goes on from."""
        self.is_code = False
        """Whether its value is the text of an expression, and not what that gives."""
        self.keys: list[PlanKey] = []
        self.role: Role | None = None
        self.note = ""
        """A sentence for the ledger."""
        self.stray: StraySetting | None = None
        """Set where the framework has no such setting, which may be a fork's or the train script's own."""
        self.topic = ""
        """What it belongs to, in a word such as `logging`, where it has a role and no note."""

    def __repr__(self) -> str:
        return f"Setting({self.name}={self.value!r})"


@dataclass(kw_only=True, eq=False, repr=False)
class DialectJob:
    """A job in its dialect's own terms. Each reader returns a subclass, for its rules and its writer."""

    driver_input: DriverInput = field(default_factory=DriverInput)
    """The job's own settings, untranslated. A subclass narrows this to its smoke driver's TypedDict."""
    front_end: FrontEnd | None = None
    """The program that takes the job's arguments, where it is one such as LLaMA-Factory."""

    @property
    def embedded(self) -> Mapping[str, str | None]:
        """The other dialects whose config is part of this job, each with its release. Their rules run too."""
        return {}

    @property
    def train_script(self) -> str | None:
        """The path of the train script, in a dialect where its launch script names its config."""
        return None

    @property
    def lacks_config(self) -> bool:
        """Whether the train script was read without the config that only its launch script names."""
        return False

    def steps_in_epoch(self, reading: Reading, samples: int) -> float | Unknown | None:
        """The optimizer steps that it counts for so many samples; None where the user's own loop decides."""
        return None

    def checkpoint_facts(self, reading: Reading) -> Mapping[str, Any]:
        """What only the reader and the writer of this dialect's checkpoints need of the job, as JSON."""
        return {}


OwnJob = TypeVar("OwnJob", bound=DialectJob)


@dataclass(frozen=True)
class Reading:
    """A job as it will really run."""

    dialect: str
    release: str | None
    path: str
    plan: Plan
    architecture: Architecture = field(repr=False)
    """What the job's flags and its config.json say of the model. The Plan's keys win over it."""
    origins: dict[PlanKey, Origin]
    settings: list[Setting]
    findings: list[Finding]
    dialect_job: DialectJob = field(repr=False, compare=False)
    releases: dict[str, str | None]
    """The release of each distribution that the job runs on, where it is pinned or inferred."""
    consistent: bool
    """False where the batch or the layout does not divide, so that no framework could run it."""
    job: Job = field(repr=False, compare=False)
    """The files and the launch. Like `dialect_job` and `architecture`, it is not public."""

    def as_job(self, kind: type[OwnJob]) -> OwnJob:
        """The job in its own terms, for code that knows its dialect. Elsewhere, test `dialect_job`."""
        assert isinstance(self.dialect_job, kind)
        return self.dialect_job

    @cached_property
    def native(self) -> DriverInput:
        """What the job's smoke driver is sent, as JSON."""
        return {
            "world_size": self.plan.parallel.world,
            "release": self.release,
            **self.dialect_job.driver_input,
        }

    @property
    def is_run_by_front_end(self) -> bool:
        """Whether a front end's own program trains. No converted job starts that program."""
        front_end = self.dialect_job.front_end
        return front_end is not None and not front_end.is_users_script

    def is_unknown(self, key: PlanKey) -> bool:
        origin = self.origins.get(key)
        return origin is not None and origin.kind == "unknown"

    def unknown_keys(self, section: str = "") -> list[PlanKey]:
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


def unknown_settings(*readings: Reading) -> list[str]:
    """The names of the settings that no schema has."""
    names = (setting.name for each in readings for setting in each.settings if setting.role == "unknown")
    return list(dict.fromkeys(names))
