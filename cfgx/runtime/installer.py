"""Building a cached environment. The marker is written last, so only a whole one is ever found."""

from __future__ import annotations

import fcntl
import os
import shutil
import signal
import subprocess
import sys
import tomllib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from cfgx.base.findings import CfgxError
from cfgx.runtime import environment
from cfgx.runtime.drivers.catalog import InstallStep, Recipe

_LOG_TAIL = 3
# These would change which releases are installed, or lead uv back to the user's project.
_NOT_FOLLOWED = {
    "UV_OVERRIDE",
    "UV_CONSTRAINT",
    "UV_EXCLUDE",
    "UV_EXCLUDE_NEWER",
    "UV_PROJECT",
    "UV_WORKING_DIR",
}
_PATHS = ("UV_CONFIG_FILE", "UV_CACHE_DIR", "SSL_CERT_FILE")


def install(recipe: Recipe, progress: Callable[[str], None]) -> Path:
    cache = environment.cache_folder()
    log = cache / "install.log"
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with _locked(cache / "install.lock", progress) as lock:
            found, steps = environment.find(recipe.name), environment.steps_to_add(recipe.name)
            if found and not steps:
                return found
            return _Installation(recipe, log, lock, progress).run(steps)
    except OSError as error:
        hint = f"Set CFGX_CACHE_DIR to a writable folder with over {recipe.size} free."
        raise CfgxError("install-failed", f"cannot install into {cache}: {error}", hint=hint) from error
    except KeyboardInterrupt:
        hint = f"Run `{environment.install_command(recipe.name)}` again: what was downloaded is kept."
        raise CfgxError("interrupted", f"the installation was interrupted. Log: {log}", hint=hint) from None


@contextmanager
def _locked(path: Path, progress: Callable[[str], None]) -> Iterator[int]:
    """The system drops the lock with its last holder, so it is never stale."""
    with path.open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            progress("waiting for another installation to finish")
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield lock.fileno()


def _output(*command: str | Path) -> str:
    """What a command prints; nothing if it fails, as a pyenv shim of another version does."""
    try:
        ended = subprocess.run(command, capture_output=True, text=True, timeout=60, stdin=subprocess.DEVNULL)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return ended.stdout.strip() if ended.returncode == 0 else ""


def find_python(wanted: str) -> str | None:
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    versions = sorted(pyenv.glob(f"versions/{wanted}*/bin/python"), reverse=True)
    probe = "import sys; print('%d.%d' % sys.version_info[:2], sys.executable)"
    for candidate in filter(None, [sys.executable, shutil.which(f"python{wanted}"), *versions]):
        version, _, executable = _output(candidate, "-c", probe).partition(" ")
        if version == wanted:
            return executable
    return None


def _project_index() -> str | None:
    """The index that the user's project puts in PyPI's place. Its other indexes would change the builds."""
    here = Path.cwd()
    for path in (folder / name for folder in (here, *here.parents) for name in ("uv.toml", "pyproject.toml")):
        with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
            settings = tomllib.loads(path.read_text())
            settings = settings if path.name == "uv.toml" else settings["tool"]["uv"]
            defaults = [each for each in settings.get("index", ()) if each.get("default")]
            default = defaults[0] if defaults else {}
            url = default.get("url") or settings.get("pip", {}).get("index-url") or settings.get("index-url")
            if not url:
                return None
            place = url if "://" in url else (path.parent / url).as_uri()
            return f"{default['name']}={place}" if "name" in default else place  # credentials go by the name
    return None


class _Installation:
    """One run of a recipe, under the cache's lock, with its output in the log."""

    def __init__(self, recipe: Recipe, log: Path, lock: int, progress: Callable[[str], None]) -> None:
        self._recipe, self._log, self._lock, self._progress = recipe, log, lock, progress
        self._variables = {name: value for name, value in os.environ.items() if name not in _NOT_FOLLOWED}
        self._variables |= {"DS_BUILD_OPS": "0", "NO_COLOR": "1"}

    def run(self, added: list[InstallStep]) -> Path:
        """Take the `added` steps in the environment that is there; without any, build a new one."""
        self._log.write_text("")
        recipe = self._recipe
        folder = environment.folder(recipe.name)
        python = folder / "bin" / "python"
        uv = self._uv()
        self._use_own_index()
        apart = ("--directory", self._own_project())
        if not added:
            self._begin_afresh(folder, uv, "venv", *apart)
        # Compiled bytecode cuts each later import to a third.
        add = (uv, "pip", "install", *apart, "--compile-bytecode", "--python", python)
        for step in added or recipe.steps:
            bare = ["--no-deps"] if step.without_dependencies else []
            self._step(f"installing {step.title}", *add, *bare, *step.packages)
        # Without -P, a `megatron` folder of the user's would be imported.
        self._step("checking that the frameworks import", python, "-P", "-c", recipe.check)
        partial = folder / f"{environment.MARKER}.part"
        partial.write_text(recipe.text)
        partial.replace(folder / environment.MARKER)  # others may be using the environment
        return python

    def _begin_afresh(self, folder: Path, *venv: str | Path) -> None:
        """A half-written package can look installed, so nothing is kept; uv's cache has the downloads."""
        recipe = self._recipe
        (folder / environment.MARKER).unlink(missing_ok=True)
        shutil.rmtree(folder, ignore_errors=True)
        variable = environment.variable(recipe.name)
        hint = f"Install Python {recipe.python}, or set {variable} to one that has the frameworks."
        options = ("--no-project", "--python", find_python(recipe.python) or recipe.python)
        doing = f"making a Python {recipe.python} environment (about {recipe.size})"
        self._step(doing, *venv, *options, folder, hint=hint)

    def _uv(self) -> str | Path:
        tools = environment.cache_folder() / "uv"
        for candidate in filter(None, [shutil.which("uv"), tools / "bin" / "uv"]):
            if _output(candidate, "--version"):
                return candidate
        hint = "Install uv, and put it on the PATH."
        self._step("making room for uv", sys.executable, "-m", "venv", "--clear", tools, hint=hint)
        self._step("installing uv", tools / "bin" / "python", "-m", "pip", "install", "uv", hint=hint)
        return tools / "bin" / "uv"

    def _own_project(self) -> Path:
        """Where uv is to work. It obeys the nearest project's settings, which may override any pin."""
        folder = environment.cache_folder() / "uv-project"
        folder.mkdir(exist_ok=True)
        (folder / "pyproject.toml").write_text("[tool.uv]\nmanaged = false\n")
        for name in _PATHS:
            if path := self._variables.get(name):
                self._variables[name] = os.path.abspath(path)
        return folder

    def _use_own_index(self) -> None:
        """uv does not read pip's settings, and on many clusters only pip's index can be reached."""
        if certificate := os.environ.get("PIP_CERT"):
            self._variables.setdefault("SSL_CERT_FILE", certificate)
        if {"UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_CONFIG_FILE"} & self._variables.keys():
            return
        pythons = [Path(sys.executable), environment.cache_folder() / "uv" / "bin" / "python"]
        stated = (_output(python, "-m", "pip", "config", "get", "global.index-url") for python in pythons)
        if index := os.environ.get("PIP_INDEX_URL") or next(filter(None, stated), None) or _project_index():
            self._variables["UV_DEFAULT_INDEX"] = index

    def _step(self, doing: str, *command: str | Path, hint: str = "") -> None:
        self._progress(doing)
        with self._log.open("a") as log:
            print(f"== {doing}", file=log, flush=True)
            # The child holds the lock too, so no second installation starts while it outlives a killed cfgx.
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                errors="replace",
                env=self._variables,
                pass_fds=[self._lock],
                start_new_session=True,
            )
            with process:
                assert process.stdout is not None
                lines = []
                try:
                    for line in process.stdout:
                        print(line, end="", file=log, flush=True)
                        lines.append(line.strip())
                        if line.lstrip().startswith(("Downloading ", "Building ")):
                            self._progress(f"{doing}: {line.strip().lower()}")
                except BaseException:
                    with suppress(ProcessLookupError):
                        os.killpg(process.pid, signal.SIGKILL)
                    raise
        if process.returncode:
            cause = " ".join(list(filter(None, lines))[-_LOG_TAIL:]) or f"exit status {process.returncode}"
            again = environment.install_command(self._recipe.name)
            hint = hint or f"Check the network and the free disk space, then run `{again}` again."
            raise CfgxError("install-failed", f"{doing} failed: {cause}. Log: {self._log}", hint=hint)
