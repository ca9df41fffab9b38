"""explain: what a key, a code or a codemod means. It reads nothing but the package's own data."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from cfgx.reference.entries import Entry
from cfgx.reference.lookup import find


@dataclass(frozen=True)
class Explanation:
    name: str
    matches: list[Entry]
    """The closest first, and never empty."""

    def to_json(self) -> dict[str, Any]:
        return {"name": self.name, "matches": [match.to_json() for match in self.matches], "findings": []}


def explain(name: str, dialect: str | None = None) -> Explanation:
    """Look up a key in any spelling, a Plan key, a rule's or notice's code, or a codemod's direction.

    `dialect`, with a release if you like, narrows the keys. A near miss raises CfgxError with suggestions.
    """
    return Explanation(name, find(name, dialect))
