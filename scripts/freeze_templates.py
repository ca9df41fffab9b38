"""Freeze today's templates as the next format of written folders, before a release that changes one."""

from __future__ import annotations

import json
from pathlib import Path

from cfgx.codegen import versions


def freeze(source: versions.TemplateSet, folder: Path) -> None:
    folder.mkdir(parents=True)
    for path in source.folder.rglob("*.py"):
        copy = folder / path.relative_to(source.folder).with_suffix(versions.FROZEN_SUFFIX)
        copy.parent.mkdir(exist_ok=True)
        copy.write_bytes(path.read_bytes())
    (folder / versions.FACTS_FILE).write_text(json.dumps(source.facts(), indent=2) + "\n")


if __name__ == "__main__":
    target = versions.RELEASED / str(max(versions.released_formats(), default=0) + 1)
    freeze(versions.TODAY, target)
    print(f"wrote {target}")
