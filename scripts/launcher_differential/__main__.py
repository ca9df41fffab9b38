"""python -m scripts.launcher_differential [COUNT] [--record FILE]

Exits with 1 if a known count is wrong, a refused launch is counted without a finding, or a launch that starts
gets an error. --record writes the first cases with the real answers, for tests/job/test_launchers.py.

`colossalai run` needs click, which the frameworks' environment lacks: install it with `pip install --target`,
and put that folder on PYTHONPATH.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from scripts.launcher_differential.cases import generate, judge

RECORDED = 240


def main() -> int:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("count", nargs="?", type=int, default=2000)
    parser.add_argument("--record", type=Path)
    options = parser.parse_args()
    cases = [generate(seed) for seed in range(options.count)]
    with tempfile.TemporaryDirectory() as folder:
        asked, answered = Path(folder, "cases.json"), Path(folder, "answers.json")
        asked.write_text(json.dumps(cases))
        oracle = ["python", str(Path(__file__).with_name("oracle.py")), str(asked), str(answered)]
        subprocess.run([sys.executable, "-m", "cfgx", "env", "run", "--", *oracle], check=True)
        pairs = list(zip(cases, json.loads(answered.read_text()), strict=True))
    if options.record:
        options.record.write_text("".join(f"{json.dumps(pair)}\n" for pair in pairs[:RECORDED]))
    verdicts: Counter[tuple[str, str]] = Counter()
    for case, real in pairs:
        verdicts[case["words"][0], verdict := judge(case, real)] += 1
        if verdict.isupper():
            print(verdict, real, json.dumps(case))
    for (launcher, verdict), count in sorted(verdicts.items()):
        print(f"{launcher:12}{verdict:18}{count}")
    return int(any(verdict.isupper() for _, verdict in verdicts))


if __name__ == "__main__":
    sys.exit(main())
