"""Megatron's names in a user's code. A repository often holds its own copy of the package."""

from __future__ import annotations

import ast
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from cfgx.codemods.engine.module import Module, bound_name, imported_name
from cfgx.codemods.engine.nodes import attribute_of
from cfgx.codemods.engine.project import Project
from cfgx.codemods.engine.scopes import name_bindings
from cfgx.translator.read import SETUP_MODULE, TRAIN_PROGRAM, comes_with_program

TEMPLATES = Path(__file__).parent / "templates"
IMPORTS = ("from megatron", "import megatron")


def own_modules(
    project: Project, *needs: str | Sequence[str], among: Iterable[str] | None = None
) -> list[Module]:
    """`project.mentioning`, without the package itself, tests and written jobs."""
    paths = project.python_paths if among is None else among
    return project.mentioning(*needs, among=[path for path in paths if _is_own(project, path)])


def _is_own(project: Project, path: str) -> bool:
    *folders, name = os.path.relpath(path, project.root).split(os.sep)
    homes = (os.path.join(project.root, *folders[: i + 1]) for i, f in enumerate(folders) if f == "megatron")
    is_copy = any(os.path.exists(os.path.join(home, m)) for home in homes for m in ("core", "mpu"))
    if name == TRAIN_PROGRAM:  # a written one uses megatron-core for its data, and is meant to
        setup_module = project.files.read(os.path.join(os.path.dirname(path), SETUP_MODULE))
        is_copy |= comes_with_program(setup_module)
    return not (is_copy or name.startswith("test_") or folders[:1] == ["tests"])


def references(module: Module) -> dict[ast.expr, str]:
    """Each longest dotted name that leads into Megatron, as it is imported, in the order of the file."""
    found: dict[ast.expr, str] = {}
    for alias in module.aliases:
        if imported_name(alias).partition(".")[0] != "megatron":
            continue
        for node in module.loads.get(bound_name(alias), ()):
            if isinstance(node, ast.Name) and alias in name_bindings(node):
                name = imported_name(alias)
                while above := attribute_of(node):
                    node, name = above, f"{name}.{above.attr}"
                found[node] = name
    return dict(sorted(found.items(), key=lambda pair: (pair[0].lineno, pair[0].col_offset)))


def short(qualified: str) -> str:
    return qualified.rpartition(".")[2]


def hands_over(module: Module) -> bool:
    """Whether the file leaves the loop to Megatron."""
    imported = [imported_name(alias) for alias in module.aliases]
    names = (*imported, *references(module).values())
    return any(name.startswith("megatron.") and short(name) == "pretrain" for name in names)
