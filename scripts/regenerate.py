"""Regenerates all that is generated and committed: PlanKey, the counterparts, docs/reference and schemas.

python scripts/regenerate.py            write what is stale, and remove what is left over
python scripts/regenerate.py --check    write nothing, and exit with 1 if anything is
"""

import argparse
import sys
from collections.abc import Iterable
from pathlib import Path

from cfgx.reference import counterparts, json_schemas, probing
from cfgx.reference.pages import reference_files
from cfgx.schemas.plan import KEYS, Plan

ROOT = Path(__file__).resolve().parents[1]
PAGES, SCHEMAS = ROOT / "docs" / "reference", ROOT / "schemas"
KEY_TYPES = ROOT / "cfgx" / "schemas" / "key_types.py"


def update(texts: dict[Path, str | None], check: bool) -> int:
    """None stands for a file that should not be there. Returns how many files differed."""
    stale = [
        path for path, text in texts.items() if text != (path.read_text("utf-8") if path.exists() else None)
    ]
    for path in stale:
        text = texts[path]
        if check:
            print(f"{'left over' if text is None else 'stale'}: {path}")
        elif text is None:
            path.unlink()
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(text.encode())
    return len(stale)


def folder(root: Path, texts: dict[str, str]) -> dict[Path, str | None]:
    present = (path for path in sorted(root.rglob("*")) if path.is_file())
    return {**dict.fromkeys(present), **{root / name: text for name, text in texts.items()}}


def key_types() -> str:
    def literal(name: str, values: Iterable[str]) -> str:
        members = "".join(f'    "{value}",\n' for value in values)
        return f"{name} = Literal[\n{members}]\n"

    return (
        (
            '"""The Plan\'s keys as types, so that mypy catches a typo. '
            '`scripts/regenerate.py` writes this file."""\n'
            "\nfrom typing import Literal\n\n"
        )
        + literal("PlanKey", KEYS)
        + literal("PlanSection", Plan.model_fields)
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--check", action="store_true")
    check = parser.parse_args().check
    count = update({KEY_TYPES: key_types()}, check)
    count += update({Path(counterparts.PATH): probing.probe()}, check)  # early, since the pages read it
    count += update(folder(PAGES, reference_files()), check)
    schemas = {f"{name}.schema.json": json_schemas.schema_text(name) for name in json_schemas.NAMES}
    count += update(folder(SCHEMAS, schemas), check)
    if check and count:
        print("Run `python scripts/regenerate.py`, and commit the result.")
        return 1
    print(f"{count} files changed" if count else "Everything is up to date.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
