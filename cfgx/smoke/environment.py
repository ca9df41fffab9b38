"""Where the frameworks' environment is. Every convert asks, so this module imports next to nothing."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from cfgx.base.findings import CfgxError

PYTHON = "3.12"
PACKAGES = (
    "torch==2.13.0",
    "deepspeed==0.20.3",
    "megatron-core==0.21.0",
    "transformers==4.51.3",
    "numpy",
    "einops",
    "psutil",
    "rich",
    "setuptools",
)
# ColossalAI pins an old torch, so it and what it imports come without their dependencies.
BARE_PACKAGES = (
    "colossalai==0.5.0",
    "peft==0.13.2",
    "accelerate==1.16.0",
    "galore_torch==1.0",
    "bitsandbytes==0.50.2",
)
RECIPE = "\n".join((f"python=={PYTHON}", *PACKAGES, *BARE_PACKAGES, ""))
MARKER = "cfgx-installed.txt"
INSTALL_COMMAND = "cfgx env install"


class Environment(NamedTuple):
    """One row of `cfgx env list`."""

    python: Path
    origin: str  # "cache" or "CFGX_FRAMEWORK_PYTHON"
    state: str  # ready | incomplete | outdated | missing
    releases: dict[str, str]

    def to_json(self) -> dict[str, object]:
        return self._asdict() | {"python": str(self.python)}


def cache_folder() -> Path:
    if chosen := os.environ.get("CFGX_CACHE_DIR"):
        return Path(chosen).expanduser().absolute()
    from platformdirs import user_cache_dir

    return Path(user_cache_dir("cfgx"))


def folder() -> Path:
    return cache_folder() / "frameworks"


def kernels_folder() -> Path:
    return cache_folder() / "kernels"


def interpreter(name: str | os.PathLike[str], origin: str) -> Path:
    """The interpreter that the user named by path, command or environment folder."""
    path = Path(name).expanduser()
    places = [path / "bin" / "python", path]
    if os.sep not in os.fspath(name):
        places += [Path(entry) / path for entry in os.get_exec_path()]
    for place in places:
        if place.is_file() and os.access(place, os.X_OK):
            return place.absolute()  # not resolved: a virtual environment's python is a link
    raise CfgxError(
        "no-such-python",
        f"{origin} names {name}, which is not a program",
        hint="Give the path of a Python interpreter that has the framework installed.",
    )


def _state() -> str:
    try:
        recipe = (folder() / MARKER).read_text()
    except OSError:
        return "incomplete" if folder().exists() else "missing"
    if not (folder() / "bin" / "python").exists():
        return "incomplete"
    return "ready" if recipe == RECIPE else "outdated"


def find() -> Path | None:
    """The interpreter that has the frameworks, or None until they are installed."""
    if named := os.environ.get("CFGX_FRAMEWORK_PYTHON"):
        return interpreter(named, "CFGX_FRAMEWORK_PYTHON")
    return folder() / "bin" / "python" if _state() == "ready" else None


def install(progress: Callable[[str], None] = lambda message: None) -> Path:
    """The interpreter that has the frameworks, installing them first unless `find` finds one."""
    if found := find():
        return found
    from cfgx.smoke import installer

    return installer.install(progress)


def environments() -> list[Environment]:
    """The environment in use first. Releases are read off the disk; nothing is run."""
    rows = [(folder() / "bin" / "python", "cache", _state())]
    if named := os.environ.get("CFGX_FRAMEWORK_PYTHON"):
        rows.insert(0, (interpreter(named, "CFGX_FRAMEWORK_PYTHON"), "CFGX_FRAMEWORK_PYTHON", "ready"))
    return [Environment(python, origin, state, _releases(python)) for python, origin, state in rows]


def _releases(python: Path) -> dict[str, str]:
    found = {}
    for name in ("torch", "megatron_core", "deepspeed", "colossalai", "transformers"):
        for record in python.parent.parent.glob(f"lib/python3*/site-packages/{name}-*.dist-info"):
            found[name.replace("_", "-")] = record.stem.removeprefix(f"{name}-")
    return found
