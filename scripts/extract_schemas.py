"""Regenerate the key tables in cfgx/schemas/data, or check them. Run it with the frameworks' Python.

The latest release is read from the installed frameworks. Earlier ones are read from the clones that are
given, and are otherwise kept as committed. The `*.labels.tsv` tables are never written.
"""

from __future__ import annotations

import argparse
import difflib
import os
import sys
from collections.abc import Callable, Iterator
from importlib.metadata import version
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from cfgx.schemas import keys, releases
from scripts.schema_extraction import deepspeed_keys, gpc_keys, megatron_flags, signatures, tables
from scripts.schema_extraction.program import Program
from scripts.schema_extraction.tables import Entry
from scripts.schema_extraction.trees import Installed, Repository

READERS: dict[str, Callable[[Program], list[Entry]]] = {
    "megatron": megatron_flags.from_source,
    "deepspeed": deepspeed_keys.from_source,
    "colossalai": signatures.colossalai,
    "colossalai-gpc": gpc_keys.from_source,
    "torch": signatures.torch,
}
DISTRIBUTIONS = {"megatron": "megatron-core", "colossalai-gpc": "colossalai"}
# Megatron releases that no tag names, and the revisions that stand for them.
UNTAGGED = {"3.0": "megatron-main-before-moe", "0.20.0": "d98e8a64dd"}


def history(name: str, clones: list[Repository]) -> Iterator[tuple[str, list[Entry]]]:
    for release in releases.known(name)[:-1] if clones else ():
        tags = [f"core_v{release}", f"v{release}", release]
        if name == "megatron" and release in UNTAGGED:
            tags = [UNTAGGED[release]]
        if revision := next(filter(None, (clone.revision(*tags) for clone in clones)), None):
            yield release, READERS[name](Program(revision))
        else:
            print(f"{name} {release}: no such tag, kept as committed", file=sys.stderr)


def extract(name: str, options: argparse.Namespace) -> str:
    by_release = tables.unfold(keys.schema(name))
    paths = [getattr(options, name.removesuffix("-gpc"), None)]
    if name == "megatron":
        paths.append(options.megatron_deepspeed)  # it has the tags of 1.1 to 2.4 too
    by_release.update(history(name, [Repository(path) for path in paths if path]))
    if name != "megatron":
        by_release[releases.latest(name)] = READERS[name](Program(Installed()))
        return tables.fold(
            name, deepspeed_keys.mark_refused(by_release) if name == "deepspeed" else by_release
        )
    if options.megatron_deepspeed and (fork := Repository(options.megatron_deepspeed).revision("HEAD")):
        by_release[releases.MDS] = megatron_flags.from_source(
            Program(fork), *megatron_flags.deepspeed_flags()
        )
    # The wheel holds none of the repository's own programs, so their flags carry over from before.
    programs = [
        entry for entry in by_release.get(releases.known(name)[-2], ()) if "entry-point" in entry.marks
    ]
    by_release[releases.latest(name)] = megatron_flags.installed() + programs
    return tables.fold(name, by_release)


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--check", action="store_true", help="write nothing; show what differs and exit with 1"
    )
    parser.add_argument(
        "--only", action="append", choices=list(READERS), help="a table to regenerate (default: all)"
    )
    for project in ("megatron", "megatron-deepspeed", "deepspeed", "colossalai"):
        parser.add_argument(f"--{project}", metavar="CLONE", help=f"a git clone of {project}, with its tags")
    options = parser.parse_args(argv)
    for variable in ("LOCAL_RANK", "RANK", "WORLD_SIZE"):  # some defaults are read from these
        os.environ.pop(variable, None)
    status = 0
    for name in options.only or READERS:
        installed = version(DISTRIBUTIONS.get(name, name)).partition("+")[0]
        if installed != releases.latest(name):
            raise SystemExit(f"{name} {installed} is installed: make it the latest in {name}.releases.txt")
        path = Path(keys.DATA, f"{name}.tsv")
        before, after = path.read_text("utf-8"), extract(name, options)
        if not options.check:
            path.write_text(after, "utf-8")
        elif before != after:
            print(
                *difflib.unified_diff(before.split("\n"), after.split("\n"), path.name, "installed", n=0),
                sep="\n",
            )
            status = 1
        print(f"{name}: {len(after.splitlines()) - 1} rows")
    return status


if __name__ == "__main__":
    sys.exit(main())
