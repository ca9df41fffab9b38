"""Time the codemods' search against one `ast.parse` of every file of a repository.

    python scripts/benchmarks/codemod.py CHECKOUT [SOURCE->TARGET ...]

Each measurement is a process of its own, and counts CPU time; the median of three is given. A migration
that writes whole jobs anew also translates each one that it has found; that time is given apart. The
slowest search is run once more, at ten times the size.
"""

import ast
import contextlib
import multiprocessing
import os
import resource
import shutil
import sys
import tempfile
import time
import warnings
from pathlib import Path
from statistics import median

from cfgx.codemods.engine.applying import apply
from cfgx.codemods.engine.project import Project
from cfgx.codemods.megatron import porting
from cfgx.codemods.migrations import directions, find_migration
from cfgx.job.scanning import scan

COPIES = 10
ROUNDS = 3


def parse_everything(root):
    warnings.simplefilter("ignore")
    paths = [path for path in Path(root).rglob("*.py") if path.is_file()]
    started = time.process_time()
    for path in paths:
        with contextlib.suppress(SyntaxError, ValueError):
            ast.parse(path.read_bytes())
    return len(paths), time.process_time() - started


def timed(function, spent):
    def measured(*arguments, **keywords):
        started = time.process_time()
        try:
            return function(*arguments, **keywords)
        finally:
            spent.append(time.process_time() - started)

    return measured


def search(root, direction, rewrite):
    migrate = find_migration(*direction.split("->"))
    translating = []
    porting.read_job = timed(porting.read_job, translating)
    porting._translate = timed(porting._translate, translating)
    started = time.process_time()
    project = Project(root, scan(root))
    changes = list(migrate(project))
    seconds = time.process_time() - started - sum(translating)
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return seconds, sum(translating), megabytes, len(apply(project, changes)[0]) if rewrite else None


def alone(function, *arguments):
    from concurrent.futures import ProcessPoolExecutor

    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def compare(root, wanted):
    """Each round measures everything, so that a busy spell of the machine hits both sides."""
    parses, runs = [], {direction: [] for direction in wanted}
    for number in range(ROUNDS):
        parses.append(alone(parse_everything, root))
        for direction, results in runs.items():
            results.append(alone(search, root, direction, number == 0))
    baseline = median(seconds for _, seconds in parses)
    print(f"ast.parse of {parses[0][0]} files: {baseline:.2f} s")
    searches = {}
    for direction, results in runs.items():
        seconds, translating, megabytes = (median(result[part] for result in results) for part in range(3))
        searches[direction] = seconds
        print(
            f"{direction}: finding {seconds:.2f} s ({seconds / baseline:.2f} of that), translating "
            f"{translating:.2f} s ({translating / baseline:.2f}), {megabytes:.0f} MB, "
            f"{results[0][3]} files change",
            flush=True,
        )
    return searches


def main(root, *wanted):
    searches = compare(root, wanted or directions())
    slowest = max(searches, key=searches.get)
    with tempfile.TemporaryDirectory() as large:
        shutil.copytree(root, f"{large}/0", symlinks=True, ignore=shutil.ignore_patterns(".git"))
        for copy in range(1, COPIES):
            shutil.copytree(f"{large}/0", f"{large}/{copy}", symlinks=True, copy_function=os.link)
        seconds, translating, megabytes, _ = alone(search, large, slowest, False)
    print(
        f"{slowest} at {COPIES} times the size: finding {seconds:.2f} s "
        f"({seconds / searches[slowest]:.1f} times), translating {translating:.2f} s, {megabytes:.0f} MB"
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
