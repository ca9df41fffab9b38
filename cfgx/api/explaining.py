"""The reference: one entry, all pages, or a JSON Schema. It is made from the package's own data alone."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import Any

from cfgx.reference.entries import ReferenceEntry
from cfgx.reference.lookup import find


@dataclass(frozen=True)
class Explanation:
    """The reference's entries for a name."""

    name: str
    matches: list[ReferenceEntry]
    """The closest first, and never empty."""

    def to_json(self) -> dict[str, Any]:
        return {"name": self.name, "matches": [match.to_json() for match in self.matches], "findings": []}


def explain(name: str, dialect: str | None = None) -> Explanation:
    """Look something up in the reference.

    Args:
        name: A key in any spelling, a Plan key, a code that cfgx prints, or a codemod's direction.
        dialect: Only this dialect's keys, with a release if you like.

    Returns:
        The entries that match, the closest first.

    Raises:
        CfgxError: Nothing has that name. The hint suggests names that are close.

    Example:
        >>> import cfgx
        >>> match = cfgx.explain("--global-batch-size").matches[0].to_json()
        >>> match["dialect"], match["name"]
        ('megatron', '--global-batch-size')
    """
    return Explanation(name, find(name, dialect))


def json_schema_text(name: str) -> str:
    """The JSON Schema of a dialect, with a release if you like; or of `accelerate`, or `plan`."""
    from cfgx.reference.json_schemas import schema_text

    return schema_text(name)


def write_reference(folder: str | os.PathLike[str], *, force: bool = False) -> list[str]:
    """Write the reference's pages under `folder`, and return their paths."""
    from cfgx.api.saving import refuse_overwriting, save
    from cfgx.reference.pages import reference_files

    texts = {os.path.normpath(os.path.join(folder, name)): text for name, text in reference_files().items()}
    refuse_overwriting(list(texts), (), force)
    save(texts)
    return list(texts)
