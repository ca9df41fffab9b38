"""Names the settings behind a product that does not come out."""

from cfgx.checks.subjects import Subject
from cfgx.schemas.key_types import PlanKey


def spelled(subject: Subject, message: str, *keys: PlanKey) -> str:
    origins = (subject.reading.origins.get(key) for key in keys)
    stated = (origin.setting for origin in origins if origin and origin.setting and origin.position)
    names = [name for name in dict.fromkeys(stated) if name not in message and " " not in name]
    return f"{message} (from {', '.join(names)})" if names else message
