"""The loop of an oracle: one case a line in, one verdict a line out. It imports nothing of cfgx."""

from __future__ import annotations

import json
import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

Judge = Callable[[dict[str, Any]], object]


def serve(prepare: Callable[[], Judge], *, fork: bool = False) -> None:
    """`prepare` imports the framework and returns the judge, which refuses a case by raising.

    The judge gets the fields of a `Case`, and runs in a new folder that holds its files. With `fork`, each
    case has its own process, for a framework that keeps state.
    """
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # frameworks print as they please
    judge = prepare()
    for line in sys.stdin.readlines():
        if fork and (child := os.fork()):
            if os.waitpid(child, 0)[1]:
                sys.exit("a case killed its process")
            continue
        print(json.dumps(_verdict(judge, json.loads(line))), file=answers, flush=True)
        if fork:
            os._exit(0)


def _verdict(judge: Judge, case: dict[str, Any]) -> dict[str, object]:
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for name, text in case["files"].items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(text, encoding="utf-8")
        try:
            judge(case)
        except (Exception, SystemExit) as error:
            return {"accepted": False, "message": f"{type(error).__name__}: {error}"[:500]}
        finally:
            os.chdir("/")
    return {"accepted": True, "message": ""}
