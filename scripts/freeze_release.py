"""Stores what a release writes in tests/released/VERSION, so that every later one is tested on it.

python scripts/freeze_release.py    with the release's own code installed
"""

import argparse
import contextlib
import json
import tempfile
import tomllib
from importlib.metadata import version
from pathlib import Path

import cfgx
from cfgx.base.files import Files
from cfgx.translator.provenance import is_unedited

RELEASED = Path(__file__).resolve().parents[1] / "tests" / "released"


def write_json(path: Path, entries: dict) -> None:
    """One entry a line, which keeps the file small and its diffs short."""
    lines = (f"{json.dumps(name)}: {json.dumps(value)}" for name, value in entries.items())
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def known_values(plan: dict, prefix: str = "") -> dict:
    """A Plan's JSON by dotted key, without the keys that have no value."""
    values = {}
    for name, value in plan.items():
        if isinstance(value, dict):
            values |= known_values(value, f"{prefix}{name}.")
        elif value is not None:
            values[prefix + name] = value
    return values


def describe_folder(folder: Path, dialect: str) -> dict:
    """What cfgx reads from a written folder."""
    reading = cfgx.show(folder, dialect=dialect)
    return {
        "dialect": dialect,
        "unedited": is_unedited(reading, Files()),
        "unknown": sorted(reading.unknown_keys()),
        "plan": known_values(json.loads(json.dumps(reading.plan.to_json()))),
    }


def freeze_written(release: Path) -> None:
    described = {}
    for name, case in tomllib.loads((RELEASED / "conversions.toml").read_text()).items():
        for spelling in case["targets"]:
            target, _, engine = spelling.partition(" ")
            folder = release / "written" / f"{name}--{spelling.replace(' ', '-')}"
            # From the source's own folder, so that no path of this machine is written.
            with tempfile.TemporaryDirectory() as output, contextlib.chdir(RELEASED / "sources" / name):
                conversion = cfgx.convert(
                    case["file"],
                    target,
                    output=output,
                    engine=engine or None,
                    world_size=case.get("world_size"),
                    values=case.get("values"),
                    verify=False,
                )
            for path, text in conversion.contents.items():
                stored = folder / Path(path).relative_to(output)
                stored.parent.mkdir(parents=True, exist_ok=True)
                stored.write_bytes(text.encode())
            described[folder.name] = describe_folder(folder, target)
    write_json(release / "written.json", described)


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    release = RELEASED / version("cfgx-train")
    if release.exists():
        raise SystemExit(f"{release} exists. Raise the version first: a frozen release never changes.")
    freeze_written(release)


if __name__ == "__main__":
    main()
