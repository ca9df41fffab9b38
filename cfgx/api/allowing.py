"""`--allow`: a `changed` row is an error until the user names it."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

from cfgx.base.findings import Finding
from cfgx.translator.ledger import Row

OF_CHECKPOINT = "checkpoint: "


def allowed(ledger: Sequence[Row], allow: Collection[str]) -> list[Row]:
    return [row for row in ledger if row.fate == "changed" and any(_names(name, row) for name in allow)]


def judged(ledger: Sequence[Row], allow: Collection[str]) -> Iterator[Finding]:
    accepted = allowed(ledger, allow)
    for row in ledger:
        if row.fate == "changed" and row not in accepted:
            option = f"--allow={row.setting}" if row.setting.startswith("-") else f"--allow '{row.setting}'"
            hint = f"To accept it, give {option}"
            yield Finding("training-changed", "error", f"{row.setting}: {row.note}", row.position, hint)
    for name in allow:
        if not any(_names(name, row) for row in ledger):
            hint = "Use a name from the ledger, which --verbose prints."
            yield Finding(
                "unused-allow", "warning", f"--allow {name} matches no setting of this job", None, hint
            )


def _names(name: str, row: Row) -> bool:
    """Whether `name` is the row's setting, a section that holds it, or a key that it feeds."""
    spellings = (row.setting.lstrip("-"), row.setting.removeprefix(OF_CHECKPOINT), *row.keys)
    return any(f"{spelling}.".startswith(f"{name.lstrip('-')}.") for spelling in spellings)
