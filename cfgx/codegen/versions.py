"""Today's templates, and the frozen copy of them for each released format of written folders.

Format 1 is what cfgx 0.1.0 wrote. A folder carries no marker, since any file could claim one: its format is
the one whose templates its code matches. Before a release that changes a template, run
`scripts/freeze_templates.py`, which adds `released/N`. A frozen copy is never edited.

Readers ask every format for the same definitions and options by name, so a name must keep its meaning: give
new behaviour a new name. The template language must go on reading every frozen copy.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path

from cfgx.codegen.literals import literal
from cfgx.codegen.template import Template, load

RELEASED = Path(__file__).parent / "released"
FROZEN_SUFFIX = ".py.txt"  # so that no formatter or linter changes a frozen copy
FACTS_FILE = "facts.json"


class TemplateSet:
    """A folder of templates, from which one format of written folders is made."""

    suffix = ".py"

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def template(self, name: str) -> Template:
        """`name` is the path in the folder, without a suffix."""
        return load(self.folder / f"{name}{self.suffix}")

    def has(self, name: str) -> bool:
        return (self.folder / f"{name}{self.suffix}").exists()

    def names_in(self, folder: str) -> list[str]:
        return sorted(
            path.name.removesuffix(self.suffix) for path in self.folder.glob(f"{folder}/*{self.suffix}")
        )

    def facts(self) -> dict[str, list[str]]:
        """Holes that cfgx's own tables fill, alike for every job. Other values there are an edit."""
        from cfgx.models.families import llama
        from cfgx.models.weight_map import renamings

        return {"llama_renamings": [literal(pair) for pair in renamings(llama.FAMILY)]}


class FrozenTemplateSet(TemplateSet):
    """The templates as a release had them."""

    suffix = FROZEN_SUFFIX

    def facts(self) -> dict[str, list[str]]:
        stored: dict[str, list[str]] = json.loads((self.folder / FACTS_FILE).read_text())
        return stored


TODAY = TemplateSet(Path(__file__).parent / "templates")


def released_formats() -> list[int]:
    return sorted(int(folder.name) for folder in RELEASED.glob("[0-9]*"))


def every_version() -> Iterator[TemplateSet]:
    """Newest first, so that fresh output is recognised without opening a frozen copy."""
    yield TODAY
    for number in reversed(released_formats()):
        yield FrozenTemplateSet(RELEASED / str(number))
