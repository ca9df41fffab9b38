"""Builds a bash script that sets some variables, and starts one command with arrays of flags."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field

from cfgx.codegen.literals import number, whole

FIND_OWN_FOLDER = 'HERE=$(cd "$(dirname "$0")" && pwd)'


class ShellCode(str):
    """Shell text that is written as it is. Any other text is quoted."""


def word(value: object) -> str:
    """`value` as one word of a command."""
    if isinstance(value, ShellCode):
        return value
    if isinstance(value, float):
        is_count = 2 <= abs(value) < 1e15 and value.is_integer()
        return str(whole(value)) if is_count else number(value)
    return shlex.quote(str(value))


def words(*values: object) -> str:
    return " ".join(map(word, values))


def required_variable(name: str, why: str = "") -> ShellCode:
    """A word that stops the script unless `name` is set.

    Bash expands `why`, so it must be cfgx's own text and never the user's.
    """
    return ShellCode(f'"${{{name}:?{why or "the source does not settle it"}}}"')


def beside_script(name: str) -> ShellCode:
    """The path of a file in the script's own folder. `name` is cfgx's own."""
    return ShellCode(f'"$HERE/{name}"')


class FlagArrays:
    """A command's flags, sorted into one array for each group. A flag is written once."""

    def __init__(self, groups: Sequence[str] = ()) -> None:
        self.groups: dict[str, dict[str, str]] = {group: {} for group in groups}

    def has(self, *names: str) -> bool:
        return any(name in lines for name in names for lines in self.groups.values())

    def add(self, group: str, name: str, line: str) -> None:
        """Write a line of shell text under `name`, unless that is there already."""
        if not self.has(name):
            self.groups[group][name] = line

    def drop(self, name: str) -> None:
        for lines in self.groups.values():
            lines.pop(name, None)

    def definitions(self) -> list[list[str]]:
        """The lines of each array that has flags."""
        return [
            [f"{group}_ARGS=(", *(f"    {line}" for line in lines.values()), ")"]
            for group, lines in self.groups.items()
            if lines
        ]

    def expansions(self) -> list[str]:
        """The words that hand those arrays to a command."""
        return [f'"${{{group}_ARGS[@]}}"' for group, lines in self.groups.items() if lines]


@dataclass(kw_only=True, eq=False, repr=False)
class ShellScript:
    """A script in its parts, which can be changed until it is rendered. Each part is lines of shell text."""

    shell_options: str = ""
    """The letters of bash's options in the first line."""
    header: list[str]
    """Comments. They come before the first statement, where a batch scheduler reads them too."""
    opening: list[list[str]] = field(default_factory=lambda: [[FIND_OWN_FOLDER]])
    """Blocks that run before `set`. They define HERE, and hold what is carried from the source."""
    options: str = "-e"
    """For `set`."""
    setup: list[str] = field(default_factory=list)
    """Statements that run before the command, such as assignments and exports."""
    arrays: FlagArrays = field(default_factory=FlagArrays)
    """The command is given each array that has flags."""
    command: list[str]
    """The one command, whose lines are joined by line continuations."""
    passes_arguments: bool = False
    """Whether the command ends with the script's own arguments."""
    arguments: str = '"$@"'
    """The word that gives those."""
    footer: list[str] = field(default_factory=list)
    """Comments at the end."""

    def render(self) -> str:
        command = [*self.command, *self.arrays.expansions()]
        if self.passes_arguments:
            command.append(self.arguments)
        blocks = [
            [f"#!/bin/bash -{self.shell_options}" if self.shell_options else "#!/bin/bash", *self.header],
            *self.opening,
            [f"set {self.options}", *self.setup],
            *self.arrays.definitions(),
            [" \\\n    ".join(command)],
            self.footer,
        ]
        return "\n\n".join("\n".join(lines) for lines in blocks if lines) + "\n"
