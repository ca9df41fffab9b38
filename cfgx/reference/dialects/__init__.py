"""What the reference knows of each dialect, in a folder named like the translator's."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

from cfgx.translator.dialects import DIALECTS

if TYPE_CHECKING:
    from cfgx.reference.examples import OfferedExample
    from cfgx.reference.markdown import Page
    from cfgx.reference.probes import ProbeJob
    from cfgx.reference.schema_building.values import Json
    from cfgx.schemas.key_types import PlanKey


@dataclass(frozen=True, kw_only=True)
class DialectReference:
    """One dialect's jobs and words for the reference: its folder's `REFERENCE`. Every part is optional."""

    probes: tuple[ProbeJob, ...] = ()
    """Usual jobs, the plainest first, since the first spelling of a concept is the one shown first."""
    sweep: Callable[[], Iterable[ProbeJob]] = tuple
    """One more job for each key that may feed the Plan. They fill the gaps that `probes` leave."""
    plainest: ProbeJob | None = None
    """Asks for fp16 and the usual Adam, and for nothing else, so that it shows the defaults."""
    schedulers: Mapping[str, tuple[str, ProbeJob]] = field(default_factory=dict)
    """By the shape of the decay: a scheduler's name, and a job that uses it with its defaults."""
    batch_formula: str = ""
    """How the global batch follows from the dialect's settings."""
    batch_example: ProbeJob | None = None
    """A job to convert to every target, which shows their batch settings. The first dialect's is used."""

    title: str = ""
    """Of its key table, where the dialect's own title does not fit."""
    keys_note: str = ""
    """How to read the names in its key table."""
    keeps_table_order: bool = False
    """True where keys are arguments or members that must stay with their owner."""
    single_page: Callable[[], Page] | None = None
    """One page for all of its keys, in place of a page for each topic."""
    forks: Mapping[str, str] = field(default_factory=dict)
    """The title of each release that is a fork."""
    declares_types: bool = False
    """True where the framework states each key's type. Elsewhere a type is inferred from the default."""
    holders: tuple[str, ...] = ()
    """Patterns for what stands before a key in code, such as `args.`, which `explain` strips."""
    qualifiers: Mapping[PlanKey, Mapping[str, str]] = field(default_factory=dict)
    """For a Plan key, how a setting gives it. By the end of the setting's name, to serve several classes."""
    embedded: Mapping[str, str] = field(default_factory=dict)
    """The other key tables that its jobs use, each with words for where such a key is written."""

    json_schema: Callable[[str | None], Json] | None = None
    """Builds the schema of its config, for a release. Without it, the schema follows the key table."""
    other_schemas: Mapping[str, Callable[[], Json]] = field(default_factory=dict)
    """Of its further files, by the name that `cfgx schema` takes."""
    written_schemas: Mapping[str, str] = field(default_factory=dict)
    """For each config that its writer may write, the dialect whose schema it must match."""

    example: OfferedExample | None = None
    """The job that the service's page offers."""
    codemod_example: Callable[[str], dict[str, str]] | None = None
    """The files to show a migration to that target on. Without it, they are those of `examples/NAME`."""


@cache
def reference_of(table: str) -> DialectReference:
    """Empty for a key table that is no dialect, and for a dialect without a folder here."""
    if table not in DIALECTS or find_spec(module := f"{__name__}.{DIALECTS[table].folder}") is None:
        return DialectReference()
    reference: DialectReference = import_module(module).REFERENCE
    return reference


def references() -> list[DialectReference]:
    return [reference_of(name) for name in DIALECTS]


def all_probes() -> list[ProbeJob]:
    return [probe for reference in references() for probe in reference.probes]
