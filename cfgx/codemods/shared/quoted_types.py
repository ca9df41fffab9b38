"""Annotations in quotes, which name a framework's classes after its imports have gone."""

from __future__ import annotations

import ast
import re

from cfgx.codemods.engine.changes import CodeChange
from cfgx.codemods.engine.module import Module, bound_name, imported_name


def forget_quoted_types(change: CodeChange, module: Module, package: str) -> None:
    """Each becomes `object`, unless it is a name that the file's code uses too, and so keeps."""
    names = {bound_name(each) for each in module.aliases if imported_name(each).partition(".")[0] == package}
    if not any(f"{before}{name}" in module.text for name in names for before in "\"'["):
        return

    def forgotten(found: re.Match[str]) -> str:
        head, dot, _ = found[0].partition(".")
        return "object" if head in names and (dot or not module.loads.get(head)) else found[0]

    notes = (getattr(node, field, None) for node in module.nodes for field in ("annotation", "returns"))
    for node in (each for note in notes if note for each in ast.walk(note)):
        text = node.value if isinstance(node, ast.Constant) else None
        if isinstance(node, ast.expr) and isinstance(text, str) and '"' not in text:
            new = re.sub(r"[\w.]+", forgotten, text)
            if new != text:
                change.replace(node, f'"{new}"', neutral=True)
