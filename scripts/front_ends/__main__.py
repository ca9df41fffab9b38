"""Runs a front end's real argument classes, from a checkout, in an environment in the temporary folder.

python -m scripts.front_ends extract NAME CHECKOUT    write its table, and the values that the tests expect
python -m scripts.front_ends drift NAME CHECKOUT      write nothing, and exit with 1 if either would change
python -m scripts.front_ends compare NAME CHECKOUT    compare cfgx with its parser on each of its examples

NAME is a module of this package, which has:

REQUIREMENTS        what to install. torch and DeepSpeed come from cfgx's huggingface environment.
SOURCE              the folder of the checkout from which it is imported
CASES               the jobs of the tests
table(checkout)     the parts of cfgx.schemas.front_ends.FrontEndTable
examples(checkout)  a Case for each example of its repository
parse(case)         what its parser makes of a case, by the Plan's keys. It raises where the parser refuses.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from importlib import import_module
from pathlib import Path
from typing import Any

from cfgx.base.files import Files
from cfgx.base.findings import CfgxError
from cfgx.checks.running import NO_HARDWARE, run_rules
from cfgx.runtime import environment
from cfgx.schemas.front_ends import FOLDER
from cfgx.translator.read import read_job
from scripts.front_ends.case import Case
from scripts.front_ends.judging import judge

ROOT = Path(__file__).resolve().parents[2]
RECORDED = ROOT / "tests" / "front_ends" / "recorded"
_BORROWED = ("torch", "deepspeed", "triton")


def interpreter(name: str, requirements: tuple[str, ...]) -> Path:
    folder = Path(tempfile.gettempdir(), "cfgx-front-ends", name)
    python, stamp = folder / "bin" / "python", folder / "requirements.txt"
    if not stamp.exists() or stamp.read_text() != "\n".join(requirements):
        base = environment.provide(print, "huggingface")
        subprocess.run(["uv", "venv", "-q", "--allow-existing", "--python", base, folder], check=True)
        overrides = folder / "overrides.txt"
        overrides.write_text("".join(f"{each}; sys_platform == 'never'\n" for each in _BORROWED))
        install = ["uv", "pip", "install", "-q", "--python", python, "--override", overrides]
        subprocess.run([*install, *requirements], check=True)
        ours, theirs = (next(each.glob("lib/*/site-packages")) for each in (folder, base.parents[1]))
        (ours / "borrowed.pth").write_text(f"{theirs}\n")
        stamp.write_text("\n".join(requirements))
    return python


def run_real(name: str, task: str, checkout: Path) -> Any:
    extractor = import_module(f"scripts.front_ends.{name}")
    python = interpreter(name, extractor.REQUIREMENTS)
    output = python.parents[1] / f"{task}.json"
    paths = os.pathsep.join(map(str, (ROOT, checkout / extractor.SOURCE)))
    variables = os.environ | {"PYTHONPATH": paths, "HF_HUB_OFFLINE": "1", "CUDA_VISIBLE_DEVICES": ""}
    command = [python, "-m", "scripts.front_ends.real", name, task, checkout, output]
    print(f"The parser's own output goes to {output.with_suffix('.log')}")
    with output.with_suffix(".log").open("w") as log:
        subprocess.run(command, env=variables, cwd=ROOT, stdout=log, stderr=log, check=True)
    return json.loads(output.read_text())


def by_lines(value: Any, depth: int, indent: str = "") -> str:
    """JSON with one entry a line, down to `depth`, so that a change reads well in a diff."""
    if depth == 0 or not isinstance(value, dict) or not value:
        return json.dumps(value)
    inner = indent + " "
    entries = (f"{inner}{json.dumps(key)}: {by_lines(each, depth - 1, inner)}" for key, each in value.items())
    return "{\n" + ",\n".join(entries) + f"\n{indent}}}"


def extract(name: str, checkout: Path, *, write: bool) -> int:
    found = run_real(name, "extract", checkout)
    for each in found["outcomes"]:
        if "refused" in each:  # only the kind of error, since its words are the front end's
            print(f"{each['case']['name']}: {each['refused']}")
            each["refused"] = each["refused"].partition(":")[0]
    texts = {
        Path(FOLDER, f"{name}.json"): by_lines(found["table"], 3),
        RECORDED / f"{name}.json": by_lines({each["case"]["name"]: each for each in found["outcomes"]}, 2),
    }
    stale = [path for path, text in texts.items() if not path.exists() or path.read_text() != text + "\n"]
    for path in stale:
        print(f"{'written' if write else 'differs'}: {path}")
        if write:
            path.write_text(texts[path] + "\n")
    return int(bool(stale) and not write)


def compare(name: str, checkout: Path, outcomes: list[dict[str, Any]]) -> int:
    os.chdir(checkout)
    counts: Counter[str] = Counter()
    for each in outcomes:
        case = Case(**each["case"])
        if "refused" in each:
            counts["examples that the parser does not take"] += 1
            print(f"{case.name}: not taken: {each['refused']}")
            continue
        counts["examples"] += 1
        try:
            files = Files({"launch.bash": case.script, **case.files})
            reading = read_job(case.path or "launch.bash", files, world_size=case.world_size)
        except CfgxError as error:
            counts["unknown"] += len(each["values"])
            print(f"{case.name}: not read: {error.finding.message}")
            continue
        judgement = judge(reading, each["values"])
        findings = [found.finding for found in run_rules([reading], files, NO_HARDWARE)]
        errors = [finding.message for finding in findings if finding.severity == "error"]
        for kind, items in (judgement._asdict() | {"errors of check": errors}).items():
            counts[kind] += len(items)
            if items and kind != "right":
                print(f"{case.name}: {kind}: {'; '.join(items)}")
    known = counts["right"] / max(1, counts["right"] + counts["unknown"] + counts["wrong"])
    print(f"{name}: {', '.join(f'{count} {kind}' for kind, count in counts.items())}; {known:.1%} known")
    return int(counts["wrong"] > 0 or known < 0.95)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("task", choices=("extract", "drift", "compare"))
    parser.add_argument("name")
    parser.add_argument("checkout", type=lambda text: Path(text).resolve())
    parser.add_argument("--again", action="store_true", help="compare: reuse the parser's last answers")
    args = parser.parse_args()
    if args.task != "compare":
        return extract(args.name, args.checkout, write=args.task == "extract")
    last = Path(tempfile.gettempdir(), "cfgx-front-ends", args.name, "compare.json")
    found = json.loads(last.read_text()) if args.again else run_real(args.name, "compare", args.checkout)
    return compare(args.name, args.checkout, found["outcomes"])


if __name__ == "__main__":
    sys.exit(main())
