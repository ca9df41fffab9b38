"""Checks the imports that a rewrite adds against the names that the release has."""

from __future__ import annotations

import ast

from cfgx.codegen.imports import imports_of
from cfgx.frameworks.deepspeed import IMPORTABLES
from cfgx.schemas import colossalai_names, releases
from cfgx.syntax.python_parser import python_tree


def missing_import(before: str, after: str, release: str | None) -> str:
    """Why a new import would fail, or "". `release` is the target's, if one was named."""
    for name in sorted(_imported(after) - _imported(before)):
        package = name.partition(".")[0]
        if package in ("colossalai", "deepspeed") and not _exists(package, name, release):
            return f"{package} {release or releases.latest(package)} has no {name}"
    return ""


def _imported(text: str) -> set[str]:
    found = (
        each
        for node in ast.walk(python_tree(text))
        if isinstance(node, ast.stmt)
        for each in imports_of(node)
    )
    return {f"{each.module}.{each.name}" if each.name not in ("", "*") else each.module for each in found}


def _exists(package: str, name: str, release: str | None) -> bool:
    release = releases.resolve(package, release)
    if package == "colossalai":
        is_listed = colossalai_names.is_described(name) and not name.rpartition(".")[2].startswith("_")
        return not is_listed or release in colossalai_names.having(name)
    spans = (span for known, span in IMPORTABLES.items() if f"{name}.".startswith(f"{package}.{known}."))
    return all(
        releases.at_least(package, release, first) and (not last or releases.at_least(package, last, release))
        for first, last, _ in spans
    )
