"""Finding a job's settings by what they do."""

from __future__ import annotations

from cfgx.schemas.key_types import PlanKey
from cfgx.translator.reading import Reading, Setting


def behind(reading: Reading, key: PlanKey) -> list[Setting]:
    """The stated settings that feed a key of the Plan."""
    return [setting for setting in reading.settings if setting.stated and key in setting.keys]


def named(reading: Reading, *names: str) -> Setting | None:
    """The stated setting that has one of these names, in the job or in its schema."""
    return next(
        (s for s in reading.settings if s.stated and (s.name in names or s.schema_key in names)), None
    )
