"""Compare what two versions of cfgx read from the public jobs.

    PYTHONPATH=OLD_CLONE python scripts/reading_drift.py CHECKOUTS --record old.json
    python -m scripts.reading_drift CHECKOUTS --against old.json

The second lists each value that became unknown or changed, and each new error of `check`. It exits with 1
if more than 2% of the known values became unknown.
"""

from __future__ import annotations

import argparse
import csv
import json
import sys
from collections import Counter
from pathlib import Path
from typing import Any

import cfgx

INDEX = Path(__file__).with_name("public_jobs.tsv")
MOST_LOST = 0.02


def read(path: Path) -> dict[str, Any]:
    """The known values of one job, the keys that are unknown, and its errors."""
    errors = sorted(
        {found.code for found in cfgx.check(path, keep_going=True).findings if found.severity == "error"}
    )
    try:
        job = cfgx.show(path)
    except cfgx.CfgxError:
        return {"values": {}, "errors": errors}
    plan = job.plan.to_json()
    values = {
        f"{section}.{name}": value
        for section, keys in plan.items()
        if isinstance(keys, dict)
        for name, value in keys.items()
        if value is not None
    }
    return {"values": json.loads(json.dumps(values)), "errors": errors}


def compare(old: dict[str, Any], new: dict[str, Any]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for name, now in new.items():
        before = old[name]["values"]
        lost = [key for key in before if key not in now["values"]]
        changed = {key: value for key, value in now["values"].items() if before.get(key, value) != value}
        errors = [code for code in now["errors"] if code not in old[name]["errors"]]
        counts.update(known=len(before), lost=len(lost), changed=len(changed), errors=len(errors))
        if lost:
            print(f"unknown: {name}: {', '.join(lost)}")
        for key, value in changed.items():
            print(f"changed: {name}: {key} was {before[key]!r}, and is {value!r}")
        if errors:
            print(f"new error: {name}: {', '.join(errors)}")
    return counts


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("checkouts", type=Path, help="holds each repository as OWNER/NAME")
    parser.add_argument("--kind", action="append", help="only these kinds of file")
    mode = parser.add_mutually_exclusive_group(required=True)
    mode.add_argument("--record", type=Path)
    mode.add_argument("--against", type=Path)
    arguments = parser.parse_args()
    with INDEX.open(newline="") as stream:
        rows = list(csv.DictReader(stream, delimiter="\t"))
    names = [
        f"{row['repo']}/{row['path']}" for row in rows if row["kind"] in (arguments.kind or [row["kind"]])
    ]
    readings = {name: read(arguments.checkouts / name) for name in names}
    if arguments.record:
        arguments.record.write_text(json.dumps(readings))
        return 0
    counts = compare(json.loads(arguments.against.read_text()), readings)
    share = counts["lost"] / counts["known"]
    print(
        f"Of {counts['known']} known values, {counts['lost']} ({share:.2%}) became unknown and "
        f"{counts['changed']} changed. New errors: {counts['errors']}."
    )
    return int(share > MOST_LOST)


if __name__ == "__main__":
    sys.exit(main())
