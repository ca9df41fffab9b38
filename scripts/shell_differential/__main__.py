"""python -m scripts.shell_differential [--seed 0] [--scripts 5000] [--show N]

Exits with 1 if cfgx knows a value that real bash does not give. `--show` prints one script, cut down to
the lines that keep it wrong.
"""

import argparse
import sys
from collections import Counter

from scripts.shell_differential.bash import SCRIPT
from scripts.shell_differential.comparing import Verdict, compare
from scripts.shell_differential.grammar import Case, Grammar


def shrunk(case: Case) -> Case:
    lines = case.files[SCRIPT].split("\n")
    for index in reversed(range(len(lines))):
        fewer = lines[:index] + lines[index + 1 :]
        smaller = case._replace(files={**case.files, SCRIPT: "\n".join(fewer)})
        if "EOF" not in lines[index] and "CFG=" not in lines[index][-30:] and compare(smaller)[1]:
            case, lines = smaller, fewer
    return case


def main() -> int:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--scripts", type=int, default=5000)
    parser.add_argument("--show", type=int, nargs="+", default=[])
    options = parser.parse_args()
    for number in options.show:
        case = Grammar(f"{options.seed}/{number}").case()
        if not compare(case)[1]:
            continue
        case = shrunk(case)
        print(f"== script {number}", case.files[SCRIPT].strip(), *compare(case)[1][:1], sep="\n")
    if options.show:
        return 0
    counts: Counter[Verdict] = Counter()
    failed = []
    for number in range(options.scripts):
        found, wrong = compare(Grammar(f"{options.seed}/{number}").case())
        counts += found
        if wrong:
            failed.append(number)
            print(f"script {number}: {wrong[0]}", flush=True)
    for kind in ("launches", "arguments", "environment", "configs"):
        known, unknown = counts[kind, "known"], counts[kind, "unknown"]
        print(f"{kind}: {known:,} of {known + unknown:,} known ({known / max(known + unknown, 1):.0%})")
    print(f"{len(failed)} of {options.scripts:,} scripts have a wrong value")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
