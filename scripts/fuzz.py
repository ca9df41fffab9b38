"""Fuzz the readers, and check, fix, convert, memory and rescale above them.

python scripts/fuzz.py [--seconds N] [--seed N] [--jobs FOLDER] [--kind KIND] [--case NAME]...

Anything but a result or a CfgxError, within the caps on memory and CPU time, is a failure.
"""

from __future__ import annotations

import argparse
import sys
import textwrap
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from scripts.fuzzing.bombs import BOMBS
from scripts.fuzzing.mixing import KINDS, Maker, names
from scripts.fuzzing.running import MAX_SECONDS, outcomes

_MOST_CASES_A_SECOND = 1000


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seconds", type=int, default=60, help="CPU time in all")
    parser.add_argument("--cap", type=float, default=MAX_SECONDS, help="CPU seconds for one case")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=Path, help="spoil the jobs in this folder, not the examples")
    parser.add_argument("--kind", choices=(*KINDS, "bombs"))
    parser.add_argument("--case", action="append", help="print this case, and run it")
    parser.add_argument("--quiet", action="store_true", help="do not print the cases")
    options = parser.parse_args()
    make, count = Maker(options.jobs), options.seconds * _MOST_CASES_A_SECOND
    if options.case or options.kind == "bombs":
        chosen = options.case or list(BOMBS)
    elif options.kind:
        chosen = names(options.seed, count, (options.kind,))
    else:
        chosen = names(options.seed, count)
        chosen[::20] = [*BOMBS, *chosen[::20]][: len(chosen[::20])]
    kinds: Counter[str] = Counter()
    cases, spent = 0, 0.0
    for name, failure, seconds in outcomes(chosen, make, options.cap):
        cases, spent = cases + 1, spent + seconds
        if options.case and not options.quiet:
            print(f"{name}, {seconds:.2f} s: {make(name)!r:.4000}")
        if failure:
            if failure.kind not in kinds or name in BOMBS:
                print(
                    f"{failure.kind}  --case '{name}'\n{textwrap.indent(failure.detail, '    ')}", flush=True
                )
            kinds[failure.kind] += 1
        if spent > options.seconds:
            break
    print(f"{cases:,} cases in {spent:.0f} CPU seconds: {kinds.total()} failures of {len(kinds)} kinds")
    return bool(kinds)


if __name__ == "__main__":
    sys.exit(main())
