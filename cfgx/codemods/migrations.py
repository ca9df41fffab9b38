"""The migrations, found by walking this package."""

from __future__ import annotations

import gc
import pkgutil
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
        return list(migrate(project))
    finally:
        if not gc.get_freeze_count():
            # This makes every object old; else the next allocation would start one such walk.
            gc.freeze()
            gc.unfreeze()
        if collecting:
            gc.enable()
