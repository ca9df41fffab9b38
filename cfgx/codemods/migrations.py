"""The migrations, found by walking this package."""

from __future__ import annotations

import ast
import gc
import os
import pkgutil
import traceback
from collections.abc import Callable, Iterable
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING

import cfgx.codemods
from cfgx.base.findings import CfgxError

if TYPE_CHECKING:
    from cfgx.codemods.engine.changes import CodeChange
    from cfgx.codemods.engine.project import Project

Migration = Callable[["Project"], Iterable["CodeChange"]]


def directions() -> dict[str, str]:
    """The package of each `source->target`."""
    names = (found.name for found in pkgutil.iter_modules(cfgx.codemods.__path__) if "_to_" in found.name)
    return {name.replace("_to_", "->").replace("_", "-"): name for name in names}


def find_migration(source: str, target: str) -> Migration:
    known = directions()
    package = known.get(f"{source}->{target}")
    if package is None:
        hint = f"There are: {', '.join(sorted(known))}."
        raise CfgxError("no-such-migration", f"there is no codemod for {source}->{target}", hint=hint)
    return partial(_plan, import_module(f"cfgx.codemods.{package}").migrate)


def _plan(migrate: Migration, project: Project) -> list[CodeChange]:
    """The syntax trees all stay alive, so the collector would walk them again and again for nothing."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        return _plan_around_faults(migrate, project)
    finally:
        if not gc.get_freeze_count():
            # This makes every object old; else the next allocation would start one such walk.
            gc.freeze()
            gc.unfreeze()
        if collecting:
            gc.enable()


def _plan_around_faults(migrate: Migration, project: Project) -> list[CodeChange]:
    """A file on which cfgx itself fails is left, with the jobs that import it, and the plan is made again."""
    failed: set[str] = set()
    while True:
        try:
            changes = list(migrate(project))
            break
        except CfgxError:
            raise
        except Exception as error:
            path = _file_in_hand(error)
            if path is None or path in failed:
                raise
            failed.add(path)
            project.give_up(path, error)
    for change in changes if failed else ():
        for path in sorted(failed.intersection(change.program)):
            message = f"cfgx failed on {os.path.basename(path)}, which is part of this job"
            change.block(change.anchor, "edit-failed", message, "Migrate this job by hand.")
    return changes


def _file_in_hand(error: Exception) -> str | None:
    """The file of the innermost node or module that the failing code was working on."""
    from cfgx.codemods.engine.module import Module

    for frame, _ in reversed(list(traceback.walk_tb(error.__traceback__))):
        for value in frame.f_locals.values():
            owner = value.__dict__.get("owner") if isinstance(value, ast.AST) else value
            if isinstance(owner, Module):
                return owner.path
    return None
