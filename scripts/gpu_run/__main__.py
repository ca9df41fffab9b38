"""Run the smoke matrix and the measurements on a machine that has a GPU, its own torch and no network.

    python -m scripts.gpu_run wheels FOLDER              where there is a network, and cfgx is installed
    python -m scripts.gpu_run slice FOLDER --out OUT     on that machine, until it exits 0 or 1

A slice leaves results.json, gpu-results.md and run.log in OUT. It exits 3 while work is left, and 1 if
anything failed. Options after `--` go to scripts/smoke_matrix.py.
"""

import argparse
import os
import sys
from pathlib import Path

from . import slices


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("step", choices=("wheels", "slice"))
    parser.add_argument("folder", type=Path, help="of the wheels")
    parser.add_argument("--environments", nargs="+", default=["frameworks"], help="whose wheels are taken")
    parser.add_argument("--out", type=Path, default=Path("cfgx-out/gpu-results"))
    parser.add_argument("--resume", type=Path, metavar="FILE", help="the last slice's results.json")
    parser.add_argument("--minutes", type=float, default=9.0, help="of one slice, with its set-up")
    parser.add_argument("--only", nargs="+", choices=slices.PARTS, default=slices.PARTS)
    parser.add_argument("--jobs", type=int, default=max(1, (os.cpu_count() or 1) // 4), help="for the matrix")
    words = sys.argv[1:]
    end = words.index("--") if "--" in words else len(words)
    args = parser.parse_args(words[:end])
    if args.step == "wheels":
        from . import wheels

        return wheels.prepare(args.folder.resolve(), args.environments)
    return slices.run(args, words[end + 1 :])


sys.exit(main())
