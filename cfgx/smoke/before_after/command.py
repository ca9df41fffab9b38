"""`--verify-command`: the user's own command, in two temporary copies of the repository."""

from __future__ import annotations

import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from cfgx.base.findings import CfgxError, Finding
from cfgx.base.writing import Rewritten, write
from cfgx.smoke.before_after.records import (
    Record,
    differences,
    load_record,
    recorder_environment,
    weight_gap,
)

_LOG_LINES = 15


class _RunFailedError(Exception):
    """The command left no record. The arguments are the cause and a hint."""


def run_before_and_after(
    command: str, root: str, files: Sequence[Rewritten], progress: Callable[[str], None]
) -> tuple[dict[str, Any], list[Finding]]:
    if not files:
        return {"status": "not-run", "device": None, "summary": "nothing changes"}, []
    records = []
    for side, changed in (("before", ()), ("after", files)):
        progress(f"Running the command {side} the migration")
        try:
            records.append(_run(command, root, changed))
        except _RunFailedError as failure:
            cause, hint = failure.args
            message = f"{side} the migration, {cause}"
            return {"status": "failed", "device": None, "summary": message}, [
                Finding("verify-failed", "error", message, None, hint)
            ]
    before, after = records
    found = differences(before, after)
    hint = "Nothing was written. The command must be repeatable: seed the model and the data."
    if not found and not before.moved:
        found, hint = ["the weights did not change, so the runs show nothing"], "Run more steps."
    agreed = (
        f"{len(before.losses)} steps on {after.device}, with the same losses and learning rates, and final "
        f"weights that differ by {weight_gap(before, after):.2%} of their total change"
    )
    verdict = {
        "status": "failed" if found else "passed",
        "device": after.device,
        "summary": "; ".join(found) or agreed,
    }
    return verdict, [Finding("training-changed", "error", message, None, hint) for message in found]


def _run(command: str, root: str, files: Sequence[Rewritten]) -> Record:
    with tempfile.TemporaryDirectory(prefix="cfgx-codemod-") as folder:
        copy, out, log = (
            Path(folder, "copy", Path(root).resolve().name),
            Path(folder, "out"),
            Path(folder, "log"),
        )
        _copy(root, copy, folder)
        write([file._replace(path=str(copy / os.path.relpath(file.path, root))) for file in files])
        out.mkdir()
        variables = os.environ | recorder_environment(out) | {"PWD": str(copy)}
        with log.open("wb") as stream:
            process = subprocess.Popen(
                command,
                shell=True,
                cwd=copy,
                env=variables,
                start_new_session=True,
                stdin=subprocess.DEVNULL,
                stdout=stream,
                stderr=stream,
            )
            try:
                status = process.wait()
            except BaseException:
                _end(process)
                raise
        if status:
            tail = " | ".join(log.read_text(errors="replace").strip().splitlines()[-_LOG_LINES * 4 :])
            errors = [line for line in tail.split(" | ") if "Error" in line and "ChildFailed" not in line]
            raise _RunFailedError(
                f"the command exited with status {status}", f"Its output was: {(errors or [tail[-600:]])[-1]}"
            )
        record = load_record(out)
        if record is None:
            hint = "The command must train for a few steps on this machine, and leave PYTHONPATH in place."
            raise _RunFailedError("no optimizer step was recorded", hint)
        return record


def _copy(root: str, copy: Path, own: str) -> None:
    def skipped(folder: str, names: list[str]) -> list[str]:
        return [
            name for name in names if name == ".git" or os.path.abspath(os.path.join(folder, name)) == own
        ]

    try:
        shutil.copytree(root, copy, symlinks=True, ignore=skipped)
    except OSError as error:
        raise CfgxError(
            "unwritable", f"cannot copy the repository: {error}", hint="Set TMPDIR to a larger disk."
        ) from error


def _end(process: subprocess.Popen[bytes]) -> None:
    """A launcher ends its ranks when it is asked to, but not when it is killed."""
    with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
        os.killpg(process.pid, signal.SIGTERM)
        process.wait(10)
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
