"""Rescale every job in some checkouts to half and to twice its ranks, and count the outcomes.

    python -m scripts.rescale_survey CHECKOUT...              every file that cfgx detects as a job
    python -m scripts.rescale_survey ROOT --index FILE.tsv    the files of an index (repo, path, kind)

A job that states no count is taken to run on the first usual one that suits it. Nothing that is read is
executed, and nothing is written. Exits 1 on a crash.
"""

from __future__ import annotations

import sys
import traceback
from collections import Counter, defaultdict
from collections.abc import Iterator

import cfgx
from cfgx.base.files import Files
from cfgx.translator.read import read_job
from scripts.survey import command_line, read_for_some_world

COLUMNS = ("Edited", "No edit needed", "No layout divides", "Could not edit", "Needs facts", "Crashed")


def outcome(path: str, world: int, given: int | None) -> tuple[str, str]:
    """Its column, and the diff or the reason."""
    try:
        result = cfgx.rescale(path, world, world_size=given)
    except cfgx.CfgxError as error:
        return "Needs facts", " ".join(error.needs) + "\n"
    except Exception:
        return "Crashed", traceback.format_exc(limit=-3)
    said = "".join(f"{found.severity}[{found.code}]: {found.message}\n" for found in result.findings)
    if result.ok:
        return "Edited" if result.files else "No edit needed", result.patch.decode(errors="replace") + said
    is_indivisible = any(found.code == "no-layout" for found in result.findings)
    return "No layout divides" if is_indivisible else "Could not edit", said


def moves(path: str) -> Iterator[tuple[int, int | None]]:
    """The counts to rescale to, each with the one to give. None for what is no job, or cannot run."""
    try:
        stated = read_job(path, Files())
        sized = read_for_some_world(path, stated)
    except cfgx.CfgxError:
        return
    world = sized.plan.parallel.world
    if world and sized.consistent:
        for size in filter(None, (world // 2, world * 2)):
            yield size, None if stated.plan.parallel.world else world


def main() -> int:
    files, verbose = command_line(__doc__, "print each diff and finding")
    totals: dict[str, Counter[str]] = defaultdict(Counter)
    for path, kind in files:
        for world, given in moves(str(path)):
            column, text = outcome(str(path), world, given)
            totals[kind][column] += 1
            if verbose or column == "Crashed":
                print(f"## {column}: {path} to {world}\n{text}", file=sys.stderr)
    rows = {**dict(sorted(totals.items())), "all": sum(totals.values(), Counter[str]())}
    print(f"| Kind | {' | '.join(COLUMNS)} |\n|---|{'--:|' * len(COLUMNS)}")
    for kind, counts in rows.items():
        print(f"| {kind} | {' | '.join(str(counts[column]) for column in COLUMNS)} |")
    return int(rows["all"]["Crashed"] > 0)


if __name__ == "__main__":
    sys.exit(main())
