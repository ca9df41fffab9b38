"""Rescale generated launch scripts, and run each edit that is accepted in real bash, on every branch.

    python -m scripts.rescale_differential [--seed 1] [--scripts 5000] [--show NUMBER]

Exits 1 if an accepted edit changes a global batch or another argument, or if cfgx crashes.
"""

import argparse
import sys
from collections import Counter

from scripts.rescale_differential.jobs import generate
from scripts.rescale_differential.judging import judge


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--scripts", type=int, default=5000)
    parser.add_argument("--first", type=int, default=0, help="the number of the first script")
    parser.add_argument("--show", type=int, metavar="NUMBER", help="print one script, and its edit")
    parser.add_argument("--verbose", action="store_true", help="print the reason for each refusal")
    options = parser.parse_args()
    numbers = (
        range(options.first, options.first + options.scripts) if options.show is None else [options.show]
    )
    totals: Counter[str] = Counter()
    for number in numbers:
        job = generate(f"{options.seed}-{number}")
        verdict = judge(job)
        totals[verdict.outcome] += 1
        totals["launches compared"] += verdict.launches
        if options.show is not None:
            for name, text in (*job.files.items(), *verdict.texts.items()):
                print(f"--- {name}\n{text}")
        if options.verbose or options.show is not None or verdict.outcome in ("wrong", "crashed"):
            print(f"{number} to {job.to}: {verdict.outcome}: {verdict.reason}", flush=True)
    print(", ".join(f"{count} {name}" for name, count in sorted(totals.items())))
    return int(totals["wrong"] + totals["crashed"] > 0)


if __name__ == "__main__":
    sys.exit(main())
