"""A driver's process, seen from the host: it imports its framework once and then takes tasks."""

from __future__ import annotations

import json
import os
import select
import signal
import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from cfgx.base.findings import CfgxError
from cfgx.runtime import environment
from cfgx.runtime.drivers import kernels
from cfgx.runtime.drivers.protocol import (
    Facts,
    Miniature,
    Request,
    Result,
    Start,
    Task,
    load_result,
    save,
    with_python_files,
)
from cfgx.translator.driver_input import DriverInput

DRIVERS_FOLDER = Path(__file__).parent / "drivers"
_GRACE_SECONDS = 30.0
_IMPORT_SECONDS = 600.0


class Worker:
    """One driver's process. Leaving it as a context manager ends the process and all that it started."""

    def __init__(
        self,
        python: Path,
        driver: str,
        folder: Path,
        *,
        device: str = "auto",
        timeout: float = 300.0,
        progress: Callable[[str], None] = lambda message: None,
    ) -> None:
        self.folder = folder.resolve()
        self.folder.mkdir(parents=True, exist_ok=True)
        self.log = self.folder / "driver.log"
        self.timeout = timeout
        self._progress = progress
        self._count = 0
        self._pending = b""
        self._hello: dict[str, object] | None = None
        self._fault = ""
        self._stopping = threading.Lock()
        request = self.folder / "request.json"
        save(Request(driver, device=device, kernels=str(environment.kernels_folder()), serve=True), request)
        try:
            with self.log.open("ab") as log:
                self._process = subprocess.Popen(
                    [os.path.abspath(python), DRIVERS_FOLDER / "main.py", request],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=log,
                    bufsize=0,
                    cwd=self.folder,
                    env=os.environ | {"CFGX_STARTUP": ""},  # a driver installs its own stand-ins
                    start_new_session=True,
                )
        except OSError as error:
            hint = "Give the path of a Python interpreter that has the framework installed."
            raise CfgxError(
                "no-such-python", f"cannot start {python}: {error.strerror}", hint=hint
            ) from error

    def __enter__(self) -> Worker:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def stop(self) -> None:
        """End the processes. Safe to call from another thread, whose task then ends as crashed."""
        with self._stopping:
            if self._process.returncode is None:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(self._process.pid, signal.SIGKILL)
                self._process.wait()

    def close(self) -> None:
        self.stop()
        for pipe in (self._process.stdin, self._process.stdout):
            assert pipe is not None
            pipe.close()

    @property
    def broken(self) -> bool:
        return bool(self._fault)

    @property
    def gpus(self) -> int:
        """Waits until the framework is imported."""
        if self._hello is None:
            self._hello = self._reply(_IMPORT_SECONDS) or {}
        return int(str(self._hello.get("gpus", 0)))

    def full_size(self, native: DriverInput, horizon: int | None = None) -> Result:
        return self.run(Task(self._name("full-size"), native, horizon=horizon, timeout=self.timeout))

    def miniature(self, native: DriverInput, mini: Miniature, facts: Facts | None = None) -> Result:
        return self.run(Task(self._name(mini.dtype), native, mini, facts, timeout=self.timeout))

    def start(self, native: DriverInput, mini: Miniature, facts: Facts | None, start: Start) -> Result:
        return self.run(Task(self._name("start"), native, mini, facts, timeout=self.timeout, start=start))

    def _name(self, stage: str) -> str:
        self._count += 1
        return f"{self._count}-{stage}"

    def run(self, task: Task) -> Result:
        device = "cuda" if self.gpus else "cpu"
        assert self._process.stdin is not None
        if not self._fault:
            data = asdict(task) | {"native": with_python_files(task.native, os.path.abspath)}
            line = memoryview(json.dumps(data).encode() + b"\n")
            with suppress(BrokenPipeError):
                while line:
                    line = line[os.write(self._process.stdin.fileno(), line) :]
            if self._reply(task.timeout + _GRACE_SECONDS):
                result = load_result(self.folder / f"{task.name}.json")
                result.log = result.log or str(self.log)
                return result
        return Result("crashed", self._fault, str(self.log), device)

    def _reply(self, seconds: float) -> dict[str, object] | None:
        """The next line from the process, or None once it has died or hung."""
        assert self._process.stdout is not None
        deadline = time.monotonic() + seconds
        announced = False
        while not self._fault:
            line, newline, rest = self._pending.partition(b"\n")
            if newline:
                self._pending = rest
                if line.startswith(b'{"'):  # a wrapper around the interpreter may print lines of its own
                    return dict(json.loads(line))
            elif select.select([self._process.stdout], [], [], 0.2)[0]:
                chunk = os.read(self._process.stdout.fileno(), 65536)
                self._pending += chunk
                self._fault = "" if chunk else "the driver's process ended unexpectedly"
            elif self._ended():
                self._fault = "the driver's process ended unexpectedly"
            elif not announced and (self.folder / kernels.BUILDING).exists():
                announced = True
                deadline += kernels.BUILD_SECONDS
                self._progress("compiling a kernel, once; this can take minutes")
            elif time.monotonic() > deadline:
                self._fault = f"the driver hung: no answer after {seconds:g} s"
        self.stop()
        return None

    def _ended(self) -> bool:
        """Looks without reaping, so that the process group's number stays ours until `close`."""
        try:
            return os.waitid(os.P_PID, self._process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None
        except ChildProcessError:
            return True
