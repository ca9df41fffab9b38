"""Where the frameworks' environments are. A convert may ask, so this module imports next to nothing."""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from cfgx.base.findings import CfgxError
from cfgx.runtime.drivers.catalog import MAIN, InstallStep, Recipe, drivers, recipes

MARKER = "cfgx-installed.txt"


class Environment(NamedTuple):
    """One row of `cfgx env list`."""

    name: str
    python: Path
    origin: str  # "cache", or the variable that names the interpreter
    state: str  # ready | incomplete | outdated | missing
    releases: dict[str, str]

    def to_json(self) -> dict[str, object]:
        return self._asdict() | {"python": str(self.python)}


def recipe(name: str) -> Recipe:
    """The recipe of that name, or the one that the dialect of that name runs in."""
    found = recipes().get(drivers()[name].environment if name in drivers() else name)
    if found is None:
        hint = f"The environments are {', '.join(recipes())}."
        raise CfgxError("unknown-environment", f"{name!r} is not an environment", hint=hint)
    return found


def needed_by(driver_names: Iterable[object]) -> list[str]:
    """The environments that these drivers run in."""
    return list(dict.fromkeys(d.environment for name in driver_names if (d := drivers().get(str(name)))))


def variable(name: str = MAIN) -> str:
    """The environment variable that names an interpreter in place of the cached one."""
    return "CFGX_FRAMEWORK_PYTHON" if name == MAIN else f"CFGX_{name.upper()}_PYTHON"


def install_command(name: str = MAIN) -> str:
    return "cfgx env install" if name == MAIN else f"cfgx env install {name}"


def lacking(names: Iterable[str]) -> str | None:
    """Which of these environments are not installed, and how to install them; None if all are."""
    missing = [name for name in names if find(name) is None]
    if not missing:
        return None
    commands = " and ".join(f"`{install_command(name)}`" for name in missing)
    if len(missing) > 1:
        return f"the frameworks are not installed; {commands} set them up"
    if missing == [MAIN]:
        return f"the frameworks are not installed; {commands} sets them up"
    return f"{missing[0]} is not installed; {commands} sets it up"


def cache_folder() -> Path:
    if chosen := os.environ.get("CFGX_CACHE_DIR"):
        return Path(chosen).expanduser().absolute()
    from platformdirs import user_cache_dir

    return Path(user_cache_dir("cfgx"))


def folder(name: str = MAIN) -> Path:
    return cache_folder() / name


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


def _state(name: str) -> str:
    try:
        built_from = (folder(name) / MARKER).read_text()
    except OSError:
        return "incomplete" if folder(name).exists() else "missing"
    if not (folder(name) / "bin" / "python").exists():
        return "incomplete"
    return "outdated" if recipe(name).steps_after(built_from) is None else "ready"


def steps_to_add(name: str) -> list[InstallStep]:
    """The steps that the recipe has gained since the cached environment was built, which works without."""
    if os.environ.get(variable(name)) or _state(name) != "ready":
        return []
    with suppress(OSError):
        return recipe(name).steps_after((folder(name) / MARKER).read_text()) or []
    return []


def find(name: str = MAIN) -> Path | None:
    """That environment's interpreter, or None until it is installed."""
    if named := os.environ.get(variable(name)):
        return interpreter(named, variable(name))
    return folder(name) / "bin" / "python" if _state(name) == "ready" else None


def install(progress: Callable[[str], None] = lambda message: None, name: str = MAIN) -> Path:
    """That environment's interpreter. What it lacks of its recipe is installed first."""
    wanted = recipe(name)
    if (found := find(wanted.name)) and not steps_to_add(wanted.name):
        return found
    from cfgx.runtime import installer

    return installer.install(wanted, progress)


def provide(progress: Callable[[str], None], name: str) -> Path:
    """As `install`, but an environment that cannot gain its recipe's new steps is used without them."""
    try:
        return install(progress, name)
    except CfgxError as error:
        found = find(name)
        if found is None or error.finding.code != "install-failed":
            raise
        progress(f"{name} is used as it is, since {error.finding.message}")
        return found


def environments() -> list[Environment]:
    """For each name, the one in use first. Releases are read off the disk; nothing is run."""
    rows = []
    for name in recipes():
        if named := os.environ.get(variable(name)):
            rows.append((name, interpreter(named, variable(name)), variable(name), "ready"))
        rows.append((name, folder(name) / "bin" / "python", "cache", _state(name)))
    return [Environment(*row, _releases(row[1], recipe(row[0]).shown)) for row in rows]


def _releases(python: Path, distributions: list[str]) -> dict[str, str]:
    found = {}
    for distribution in distributions:
        name = distribution.replace("-", "_")
        for record in python.parent.parent.glob(f"lib/python3*/site-packages/{name}-*.dist-info"):
            found[distribution] = record.stem.removeprefix(f"{name}-")
    return found
