"""Converts a checkpoint in the frameworks' environment, which has torch."""

from __future__ import annotations

import json
import os
import signal
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

from cfgx.base.findings import CfgxError
from cfgx.checkpoints.messages import Conversion, Request, result_from_json
from cfgx.runtime import environment
from cfgx.runtime.drivers.catalog import MAIN

_WORKER = Path(__file__).with_name("checkpoint_worker.py")
_AGAIN = "Run the same command again, and it goes on where it stopped."


def run_conversion(request: Request, progress: Callable[[str], None], *, alone: bool = False) -> Conversion:
    """The worker shows its own progress on standard error. If `alone`, it waits for no other rank."""
    python = environment.find() or environment.install(progress, MAIN)
    with tempfile.TemporaryDirectory(prefix="cfgx-") as folder:
        asked, answer = Path(folder, "request.json"), Path(folder, "result.json")
        asked.write_text(json.dumps(request.to_json()))
        variables = os.environ | {"CFGX_STARTUP": ""}  # it needs no CPU stand-ins
        for name in ("RANK", "SLURM_PROCID") if alone else ():
            variables.pop(name, None)
        command = [python, _WORKER, asked, answer]
        try:
            with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=2, env=variables) as worker:
                status = worker.wait()
        except KeyboardInterrupt:
            progress(_AGAIN)
            raise
        except OSError as error:
            hint = f"Give {environment.variable()} the path of a Python interpreter that has torch."
            raise CfgxError(
                "no-such-python", f"cannot start {python}: {error.strerror}", hint=hint
            ) from error
        if answer.exists():
            return result_from_json(json.loads(answer.read_bytes()))
    if status in (130, -signal.SIGINT, -signal.SIGTERM):
        raise CfgxError("interrupted", "the conversion was interrupted", hint=_AGAIN)
    how = f"was killed by signal {-status}" if status < 0 else f"ended with status {status}"
    hint = f"The cause may be printed above. {_AGAIN}"
    raise CfgxError("conversion-failed", f"the process that converts the checkpoint {how}", hint=hint)
