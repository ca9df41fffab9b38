"""Time the codemods' search against one `ast.parse` of every file, at one and ten times the size.

    python scripts/benchmarks/codemod.py CHECKOUT [SOURCE->TARGET ...]

Each measurement is a process of its own, and counts CPU time.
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

from cfgx.codemods.engine.applying import apply
from cfgx.codemods.engine.project import Project
from cfgx.codemods.engine.scanning import scan
from cfgx.codemods.migrations import directions, find_migration

COPIES = 10


def parse_everything(root):
    warnings.simplefilter("ignore")
    paths = [path for path in Path(root).rglob("*.py") if path.is_file()]
    started = time.process_time()
    for path in paths:
        with contextlib.suppress(SyntaxError, ValueError):
            ast.parse(path.read_bytes())
    return len(paths), time.process_time() - started


def search(root, direction, rewrite):
    migrate = find_migration(*direction.split("->"))
    started = time.process_time()
    project = Project(root, scan(root))
    changes = list(migrate(project))
    seconds = time.process_time() - started
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return seconds, megabytes, len(apply(project, changes)[0]) if rewrite else None


def alone(function, *arguments):
    from concurrent.futures import ProcessPoolExecutor

    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main(root, *wanted):
    count, baseline = alone(parse_everything, root)
    print(f"ast.parse of {count} files: {baseline:.2f} s")
    with tempfile.TemporaryDirectory() as large:
        shutil.copytree(root, f"{large}/0", symlinks=True, ignore=shutil.ignore_patterns(".git"))
        for copy in range(1, COPIES):
            shutil.copytree(f"{large}/0", f"{large}/{copy}", symlinks=True, copy_function=os.link)
        for direction in wanted or directions():
            seconds, megabytes, files = alone(search, root, direction, True)
            longer, more, _ = alone(search, large, direction, False)
            print(
                f"{direction}: {seconds:.2f} s ({seconds / baseline:.2f} of that), {megabytes:.0f} MB, "
                f"{files} files change; at {COPIES} times the size {longer:.2f} s, {more:.0f} MB",
                flush=True,
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
