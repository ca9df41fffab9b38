"""Time `cfgx check` of a repository against `ast.parse` of its Python files, and the hook's command.

    python scripts/benchmarks/repository.py CHECKOUT [CHANGED_FILE ...] [--runs N]

Each changed file stands for a commit of its own. By default they are some files of ColossalAI's examples.
"""

from __future__ import annotations

import argparse
import compileall
import sys
from pathlib import Path

from timing import CFGX, Usage, measure, print_table

ROOT = Path(__file__).resolve().parents[2]
BASELINE = "`ast.parse`"
PARSE_EVERYTHING = """
import ast, contextlib, pathlib

for path in pathlib.Path().rglob("*.py"):
    with contextlib.suppress(SyntaxError, ValueError, OSError):
        ast.parse(path.read_bytes())
"""
CHANGED_FILES = (
    "examples/images/vit/run_demo.sh",
    "examples/language/opt/opt_train_demo.py",
    "examples/language/gpt/titans/configs/gpt2_small_zero3_pp1d.py",
    "applications/ColossalChat/examples/training_scripts/train_sft.sh",
    "README.md",
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout")
    parser.add_argument("changed", nargs="*", default=CHANGED_FILES)
    parser.add_argument("--runs", type=int, default=5)
    options = parser.parse_args()
    compileall.compile_dir(ROOT / "cfgx", quiet=1, force=True)
    commands = {BASELINE: [sys.executable, "-c", PARSE_EVERYTHING], "`check`": [*CFGX, "check"]}
    for path in options.changed:
        if Path(options.checkout, path).is_file():
            commands[f"`check --changed {path}`"] = [*CFGX, "check", "--changed", path]
    runs: dict[str, list[Usage]] = {name: [] for name in commands}
    for _ in range(options.runs):
        for name, command in commands.items():
            # A check that finds an error exits with 1.
            runs[name].append(measure(command, options.checkout, (0,) if name == BASELINE else (0, 1)))
    print_table(runs, BASELINE)


if __name__ == "__main__":
    main()
