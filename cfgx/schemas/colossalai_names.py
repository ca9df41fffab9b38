"""Which releases of ColossalAI have a module or a name.

`scripts/extract_colossalai_names.py` writes the table.
"""

from __future__ import annotations

import os
from functools import cache

from cfgx.schemas import releases
from cfgx.schemas.keys import DATA

PATH = os.path.join(DATA, "colossalai.names.tsv")
# Built at install time, or of no use to a train script.
_LEFT_OUT = (
    "auto_parallel", "autochunk", "cli", "extensions", "fx", "inference", "kernel", "legacy.inference",
    "legacy.moe.openmoe", "shardformer.examples", "shardformer.modeling", "version",
)  # fmt: skip
_PREFIXES = tuple(f"colossalai.{name}." for name in _LEFT_OUT)


def is_described(qualified: str) -> bool:
    return not f"{qualified}.".startswith(_PREFIXES) and not qualified.startswith("colossalai._")


def is_module(qualified: str, release: str | None = None) -> bool:
    """In that release, or in any."""
    return qualified in _rows() and (release is None or release in _names(qualified)[""])


def having(qualified: str) -> tuple[str, ...]:
    """The releases in which this is a module, or a public name of one. Oldest first."""
    module, _, name = qualified.rpartition(".")
    found = {*_names(qualified).get("", ()), *_names(module).get(name, ())}
    return tuple(release for release in releases.known("colossalai") if release in found)


def members(module: str, release: str) -> list[str]:
    inner = (other.rpartition(".") for other in _rows() if other.startswith(f"{module}."))
    names = {*_names(module), *(name for owner, _, name in inner if owner == module)} - {""}
    return sorted(name for name in names if release in having(f"{module}.{name}"))


def homes(name: str, release: str) -> list[str]:
    """The modules that have `name` in that release, the shallowest first."""
    found = (module for module, row in _rows().items() if name in row)
    return sorted(
        (module for module in found if release in _names(module).get(name, ())),
        key=lambda module: (module.count("."), module),
    )


@cache
def _rows() -> dict[str, str]:
    with open(PATH, encoding="utf-8") as stream:
        return dict(line.split("\t", 1) for line in stream.read().split("\n")[1:] if line)


@cache
def _names(module: str) -> dict[str, tuple[str, ...]]:
    """The name "" stands for the module itself."""
    if module not in _rows():
        return {}
    whole, words = _rows()[module].split("\t")
    pairs = (word.partition("@") for word in ("", *words.split()) if word != "-")
    return {name: releases.expand("colossalai", own or whole) for name, _, own in pairs}
