"""The arguments of ms-swift's earlier releases, from the dataclasses in the source of each tag."""

import ast
import re
import subprocess
from collections.abc import Collection, Sequence
from functools import cache
from pathlib import Path
from typing import Any

_SOURCES = re.compile(r"swift/(?!ui/).*(?:argument|args).*\.py")


def _git(checkout: Path, *words: str) -> str:
    return subprocess.check_output(["git", "-C", checkout, *words], text=True)


@cache
def _classes_in(checkout: Path, blob: str) -> list[ast.ClassDef]:
    tree = ast.parse(_git(checkout, "cat-file", "blob", blob))
    return [node for node in tree.body if isinstance(node, ast.ClassDef)]


def fields_at(checkout: Path, tag: str, names: Sequence[str]) -> dict[str, Any]:
    """The fields of these classes and their bases. The first class that has a field gives its default."""
    classes: dict[str, ast.ClassDef] = {}
    for line in _git(checkout, "ls-tree", "-r", tag, "swift").splitlines():
        blob, path = line.split()[2:4]
        if _SOURCES.fullmatch(path):
            classes = {node.name: node for node in _classes_in(checkout, blob)} | classes

    def fields(name: str) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for base in reversed(classes[name].bases):
            if ast.unparse(base) in classes and ast.unparse(base) != name:
                found |= fields(ast.unparse(base))
        own = (node for node in classes[name].body if isinstance(node, ast.AnnAssign))
        return found | {ast.unparse(node.target): _default(node.value) for node in own}

    return {key: value for name in names[::-1] if name in classes for key, value in fields(name).items()}


def _default(node: ast.expr | None) -> Any:
    if isinstance(node, ast.Call):
        given = {each.arg: each.value for each in node.keywords}
        node = given.get("default") or given.get("default_factory")
    if isinstance(node, ast.Name) and node.id == "list":
        return []
    try:
        return ast.literal_eval(node.body if isinstance(node, ast.Lambda) else node or "None")
    except ValueError:
        return None


def former_arguments(
    checkout: Path, names: Sequence[str], current: Collection[str], watched: Collection[str]
) -> dict[str, dict[str, Any]]:
    """By release, newest first: the arguments that no later one has, and `watched` defaults."""
    tags = _git(checkout, "tag", "--sort=-v:refname").split()
    seen, found = fields_at(checkout, "HEAD", names), {}
    for tag in tags:
        if re.fullmatch(r"v[3-9]\.\d+\.\d+", tag):
            changed = {
                name: default
                for name, default in fields_at(checkout, tag, names).items()
                if (name not in seen and name not in current) or (name in watched and seen[name] != default)
            }
            if changed:
                seen |= changed
                found[tag[1:]] = changed
    return found
