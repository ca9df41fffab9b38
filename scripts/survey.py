"""Read every job in some checkouts, convert each to every other dialect, and count what holds.

    python scripts/survey.py CHECKOUT...              every file that cfgx detects as a job
    python scripts/survey.py ROOT --index FILE.tsv    the files of an index (repo, path, kind) under ROOT

Nothing that is read is executed, and nothing is written. Exits 1 on a crash or a failed round trip.
"""

from __future__ import annotations

import argparse
import csv
import os
import sys
import traceback
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

from cfgx.base.files import Files
from cfgx.base.findings import CfgxError
from cfgx.job.job import SHELL_SUFFIXES, Job
from cfgx.schemas.plan_keys import ESSENTIAL
from cfgx.translator.dialects import DIALECTS, TARGETS
from cfgx.translator.ledger import build_ledger
from cfgx.translator.read import read_job
from cfgx.translator.reading import Reading
from cfgx.translator.round_trip import read_back, unexplained
from cfgx.translator.write import write_job

CORE_SECTIONS = ("batch.", "parallel.", "precision.", "optimizer.")
WORLD_SIZES = (8, 64, 16, 4, 2, 1, 32, 128, 256, 512, 1024)
COLUMNS = {
    "files": "Files",
    "crashed": "Crashed",
    "read": "Read",
    "settings": "Settings",
    "unrecognised": "Not in a schema",
    "explained": "Every unknown names its input",
    "core known": "No unknown core value",
    "complete": "Complete, consistent",
    "round trips": "Round trips",
    "no changed": "Of these, no `changed` row",
}


def jobs_in(checkout: Path) -> Iterator[tuple[Path, str]]:
    for folder, folders, names in os.walk(checkout):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for path in (Path(folder, name) for name in sorted(names)):
            if path.suffix in (*SHELL_SUFFIXES, ".json", ".yaml", ".yml", ".py") and (kind := kind_of(path)):
                yield path, kind


def kind_of(path: Path) -> str | None:
    try:
        source = Files().read(str(path))
        if source is None:
            return None
        job = Job(source, Files(), {})
        score, name = max((dialect.detect(job), name) for name, dialect in DIALECTS.items())
    except CfgxError:
        return None
    except Exception:
        return "undetected"  # reading it will show the crash
    return f"{name} ({job.kind})" if score >= 80 else None


def read_for_some_world(path: str, reading: Reading) -> Reading:
    """The job with a world size: its own, else the first usual one at which it is consistent."""
    if reading.plan.parallel.world is not None:
        return reading
    for world in WORLD_SIZES:
        sized = read_job(path, Files(), world_size=world)
        if sized.consistent:
            return sized
    return reading


def survey(path: str, counts: Counter[str], say: bool) -> list[str]:
    """Count one file, and return what is wrong with it."""
    try:
        reading = read_job(path, Files())
    except CfgxError as error:
        if say:
            print(f"not read: {error}")
        return []
    counts["read"] += 1
    counts["settings"] += sum(setting.stated for setting in reading.settings)
    counts["unrecognised"] += sum(setting.role == "unknown" for setting in reading.settings)
    counts["explained"] += all(o.inputs and o.detail for o in reading.origins.values() if o.kind == "unknown")
    reading = read_for_some_world(path, reading)
    unknown = [key for key in reading.unknown_keys() if key.startswith(CORE_SECTIONS)]
    counts["core known"] += not unknown
    if say and unknown:
        inputs = dict.fromkeys(name for key in unknown for name in reading.origins[key].inputs)
        print(f"unknown: {path}: needs {', '.join(inputs)}")
    for finding in reading.findings if say else ():
        if finding.severity == "error":
            print(f"error: {finding.position or path}: {finding.message}")
    if not reading.consistent or any(map(reading.is_unknown, ESSENTIAL)):
        return []
    counts["complete"] += 1
    faults, changed = [], False
    for target in TARGETS:
        if target != reading.dialect:
            output = write_job(reading, target)
            faults += [
                f"to {target}: {found}" for found in unexplained(output, read_back(output, "surveyed"))
            ]
            changed |= any(row.fate == "changed" for row in build_ledger(output))
    counts["round trips"] += not faults
    counts["no changed"] += not faults and not changed
    return faults


def command_line(description: str, verbose: str) -> tuple[list[tuple[Path, str]], bool]:
    """The files to survey, each with its kind, and whether to say more."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("checkouts", nargs="+", type=Path)
    parser.add_argument("--index", type=Path, help="a TSV with the columns repo, path and kind")
    parser.add_argument("--kind", action="append", help="only these kinds of file")
    parser.add_argument("--verbose", action="store_true", help=verbose)
    arguments = parser.parse_args()
    if arguments.index:
        with arguments.index.open(newline="") as stream:
            rows = csv.DictReader(stream, delimiter="\t")
            files = [(arguments.checkouts[0] / row["repo"] / row["path"], row["kind"]) for row in rows]
    else:
        files = [found for checkout in arguments.checkouts for found in jobs_in(checkout)]
    return [each for each in files if not arguments.kind or each[1] in arguments.kind], arguments.verbose


def main() -> int:
    files, verbose = command_line(__doc__, "name each unread file, unknown and error")
    totals: dict[str, Counter[str]] = defaultdict(Counter)
    failed = False
    for path, kind in files:
        totals[kind]["files"] += 1
        try:
            faults = survey(str(path), totals[kind], verbose)
        except Exception:
            totals[kind]["crashed"] += 1
            faults = [traceback.format_exc(limit=-3)]
        for fault in faults:
            failed = True
            print(f"FAULT {path}: {fault}", file=sys.stderr)
    print(f"| Kind | {' | '.join(COLUMNS.values())} |\n|---|{'--:|' * len(COLUMNS)}")
    for kind, counts in sorted(totals.items()):
        print(f"| {kind} | {' | '.join(str(counts[column]) for column in COLUMNS)} |")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
