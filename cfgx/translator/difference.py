"""One way in which two jobs differ."""

from typing import Any, NamedTuple

from cfgx.schemas.section import Weight


class Difference(NamedTuple):
    key: str
    left: Any
    right: Any
    weight: Weight
    certain: bool = True
    """False where one side is unknown, so that the two may or may not differ."""
    note: str = ""

    def to_json(self) -> dict[str, Any]:
        return self._asdict()
