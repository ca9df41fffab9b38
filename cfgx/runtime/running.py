"""`cfgx env run`: a user's command, in a framework's environment."""

import os
import signal
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from cfgx.runtime import environment
from cfgx.runtime.drivers.catalog import MAIN, recipes

STARTUP = Path(__file__).parent / "drivers" / "startup" / "sitecustomize.py"
# A launch script may set PYTHONPATH anew, so a cached environment loads the hook by itself as well.
_LOADER = (
    "import os; startup = os.environ.get('CFGX_STARTUP', ''); os.path.isfile(startup) and "
    "exec(open(startup).read(), {'__file__': startup, '__name__': 'cfgx_startup'})\n"
)
_NOT_FOUND, _NOT_EXECUTABLE = 127, 126  # as a shell reports them


def hook_variables(*more_paths: Path) -> dict[str, str]:
    """With these, a Python process gets the CPU stand-ins of each framework that it imports."""
    paths = [*map(str, (STARTUP.parent, *more_paths)), os.environ.get("PYTHONPATH")]
    return {
        "PYTHONPATH": os.pathsep.join(filter(None, paths)),
        "CFGX_STARTUP": str(STARTUP),
        "CFGX_KERNELS": str(environment.kernels_folder()),
    }


def choose(command: Sequence[str]) -> str:
    """The main environment, unless the command starts a job whose requirements.txt pins another's."""
    for word in command:
        if word.endswith((".sh", ".py")) and os.path.isfile(word):
            with suppress(OSError, UnicodeError):
                lines = Path(word).with_name("requirements.txt").read_text().splitlines()
                return _pinned_by({line.partition("#")[0].strip() for line in lines if "==" in line})
    return MAIN


def _pinned_by(pins: set[str]) -> str:
    """The first environment that has some of these pins and contradicts none."""
    wanted = {pin.partition("==")[0] for pin in pins}
    for name, recipe in recipes().items():
        packages = {package for step in recipe.steps for package in step.packages if "==" in package}
        shared = {package for package in packages if package.partition("==")[0] in wanted}
        if shared and shared <= pins:
            return name
    return MAIN


def variables(name: str, progress: Callable[[str], None]) -> dict[str, str]:
    """What a command in that environment is started with. It is installed first, if it is missing."""
    name = environment.recipe(name).name
    python = environment.provide(progress, name)
    if not os.environ.get(environment.variable(name)):
        _add_loader(python)
    path = os.pathsep.join([str(python.parent), *os.get_exec_path()])
    return {**os.environ, **hook_variables(), "PATH": path}


def _add_loader(python: Path) -> None:
    for packages in python.parent.parent.glob("lib/python3*/site-packages"):
        loader, partial = packages / "cfgx-startup.pth", packages / f"cfgx-startup.{os.getpid()}"
        with suppress(OSError):  # a shared cache may be read-only
            if not loader.exists() or loader.read_text() != _LOADER:
                partial.write_text(_LOADER)
                partial.replace(loader)


def become(command: Sequence[str], started_with: Mapping[str, str]) -> int:
    """Replace this process, so that status and signals are the command's own. Returns if it cannot start."""
    sys.stdout.flush()
    sys.stderr.flush()
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        os.execvpe(command[0], list(command), started_with)
    except OSError as error:
        print(f"cfgx: cannot start {command[0]}: {error.strerror}", file=sys.stderr)
        return _NOT_FOUND if isinstance(error, FileNotFoundError) else _NOT_EXECUTABLE
