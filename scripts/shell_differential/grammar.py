"""Launch scripts from a wide grammar of bash, much of which cfgx does not model.

A form is bash with slots in double angle brackets. `«v»` is a variable, and the same one throughout a form;
`«w»` is another, and `«u»` a name of the form's own. Every other slot is drawn anew from `FORMS`.
"""

import random
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from scripts.shell_differential.bash import SCRIPT

VARIABLES = ("LR", "MBS", "TP", "SIZE", "STEPS", "SEED")
FINISHED = "the script ran to its end"
_SLOT = re.compile("«(\\w+)»")


def read_forms(path: Path) -> dict[str, list[str]]:
    """Under each `== slot` heading, a form for each line; `⏎` is a line break within it."""
    sections = re.split(r"(?m)^== (\w+)\n", path.read_text("utf-8"))[1:]
    return {
        slot: [line.replace("⏎", "\n") for line in body.splitlines() if line]
        for slot, body in zip(sections[::2], sections[1::2], strict=True)
    }


FORMS = read_forms(Path(__file__).with_name("forms.txt"))


class Case(NamedTuple):
    """`files` are what a reader is given. `hidden` are those that only the training machine has."""

    files: dict[str, str]
    hidden: dict[str, str]


class Grammar:
    """`forms` replace those of the same slots: another test may bring its own launches or statements."""

    def __init__(
        self,
        seed: int | str,
        variables: Sequence[str] = VARIABLES,
        forms: Mapping[str, Sequence[str]] | None = None,
    ) -> None:
        self.random = random.Random(seed)
        self.variables = variables
        self.forms = {**FORMS, **(forms or {})}
        self.names = 0

    def draw(self, slot: str, depth: int = 2) -> str:
        """Text for a slot. Within `depth` levels, a statement may hold other statements."""
        if slot == "statement":
            slot = self.random.choice(["plain", "plain", "special", "edit", *["compound"] * 3 * (depth > 0)])
        return self.fill(self.random.choice(self.forms[slot]), depth - (slot == "compound"))

    def fill(self, form: str, depth: int = 2) -> str:
        self.names += 1
        first, second = self.random.sample(self.variables, 2)
        fixed = {"v": first, "w": second, "u": f"u{self.names}"}
        return _SLOT.sub(lambda match: fixed.get(match[1]) or self.draw(match[1], depth), form)

    def case(self) -> Case:
        lines = ["#!/bin/bash", self.draw("opening")]
        lines += [f"{name}={self.draw('number')}" for name in self.variables if self.random.random() < 0.85]
        for _ in range(self.random.choice([1, 1, 2])):
            lines += [self.draw("statement") for _ in range(self.random.randint(2, 6))]
            lines.append(self.draw("launch"))
        files = {name: self.draw("json") + "\n" for name in ("ds.json", "big.json", "sub/ds.json")}
        files[SCRIPT] = "\n".join([*lines, f"echo {FINISHED}\n"])
        files["job.env"] = self.draw("envfile") + "\n"
        files["lib.sh"] = f"{self.draw('plain')}\n{self.draw('plain')}\n"
        hidden = {"site.sh": self.draw("plain") + "\n", "site.env": self.draw("envfile") + "\n"}
        return Case(files, hidden)
