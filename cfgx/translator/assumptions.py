"""What an assumption about one of the user's own names bears on."""

from cfgx.schemas.key_types import PlanKey


def keys_suggested_by(text: str) -> tuple[PlanKey, ...]:
    """The keys that an unread variable, flag or program may set, going by its name alone."""
    return ("batch.global",) if "batch" in text.lower() else ()
