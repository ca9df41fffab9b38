"""Runs in a front end's own environment: python -m scripts.front_ends.real NAME TASK CHECKOUT OUTPUT"""

import json
import os
import sys
import tempfile
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from scripts.front_ends.case import Case


def outcome(extractor: ModuleType, case: Case, checkout: Path) -> dict[str, Any]:
    """Parses in a child process, since parsers leave global state behind."""
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        try:
            with tempfile.TemporaryDirectory() as folder, open(writer, "w") as pipe:
                os.chdir(folder if case.files else checkout)
                for name, text in case.files.items():
                    Path(name).parent.mkdir(parents=True, exist_ok=True)
                    Path(name).write_text(text)
                os.environ.update(case.environment)
                try:
                    result = {"values": extractor.parse(case)}
                except (Exception, SystemExit) as error:
                    result = {"refused": f"{type(error).__name__}: {error}"[:300]}
                json.dump(result, pipe)
        finally:
            os._exit(0)
    os.close(writer)
    with open(reader) as pipe:
        result = json.load(pipe)
    os.waitpid(child, 0)
    return {"case": case._asdict(), **result}


def main(name: str, task: str, checkout: str, output: str) -> None:
    extractor = import_module(f"scripts.front_ends.{name}")
    table = extractor.table(Path(checkout))  # this also imports the front end, once for all cases
    cases = extractor.CASES if task == "extract" else extractor.examples(Path(checkout))
    outcomes = [outcome(extractor, case, Path(checkout)) for case in cases]
    Path(output).write_text(json.dumps({"table": {"format": 1, **table}, "outcomes": outcomes}))


if __name__ == "__main__":
    main(*sys.argv[1:])
