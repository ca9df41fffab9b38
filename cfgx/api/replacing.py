"""What a conversion into an earlier one's folder would lose, or be confused with."""

import ast
import os
from collections.abc import Iterator, Mapping
from itertools import count
from pathlib import Path

from cfgx.base.findings import Finding
from cfgx.base.values import Position
from cfgx.syntax.python_parser import parse_python_or_empty
from cfgx.translator.model_config import PATH

_UNFILLED = "raise NotImplementedError"


def keep_filled_in(texts: Mapping[str, str]) -> Iterator[Finding]:
    """Copies each file in which the user wrote a function that `texts` leave to be filled in again."""
    for path, text in texts.items():
        if _UNFILLED not in text or not os.path.isfile(path):
            continue
        old = Path(path).read_bytes()
        before = _functions(old.decode(errors="replace"))
        lost = [name for name, is_filled in _functions(text).items() if before.get(name) and not is_filled]
        if lost:
            copy = next(name for number in count(1) if not os.path.lexists(name := f"{path}.{number}.bak"))
            Path(copy).write_bytes(old)
            message = f"your code in {', '.join(f'{name}()' for name in lost)} was replaced by a placeholder"
            yield Finding("stale-output", "warning", message, Position(path), f"Copy it back from {copy}.")


def _functions(text: str) -> dict[str, bool]:
    """Whether each top-level function is filled in."""
    functions = (each for each in parse_python_or_empty(text).body if isinstance(each, ast.FunctionDef))
    return {each.name: not ast.unparse(each.body[-1]).startswith(_UNFILLED) for each in functions}


def earlier_run(folder: str, texts: Mapping[str, str]) -> Iterator[Finding]:
    """Call it before `texts` are written."""
    run = Path(folder, "output")
    replaced = (Path(path) for path in texts if os.path.isfile(path))
    if (run / "metrics.jsonl").exists() and any(
        path.read_text(errors="replace") != texts[str(path)] for path in replaced
    ):
        message = "this run belongs to the job that was replaced, and the new job would resume it"
        hint = "Move it away, or set another OUTPUT_DIR. To continue it with the new job, use --checkpoint."
        yield Finding("stale-output", "warning", message, Position(str(run)), hint)


def stale_files(folder: str, texts: Mapping[str, str]) -> Iterator[Finding]:
    path = os.path.normpath(os.path.join(folder, PATH))
    if path not in texts and os.path.exists(path):
        message = "this file is from an earlier conversion, and does not describe this job"
        yield Finding("stale-output", "warning", message, Position(path), "Remove it.")
