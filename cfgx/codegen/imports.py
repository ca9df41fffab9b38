"""Import statements, and the one order in which they are written."""

import ast
import sys
from collections.abc import Collection, Iterable
from typing import NamedTuple

_SORTER_WIDTH = 88


class Import(NamedTuple):
    """One imported name: `import module`, or `from module import name`."""

    module: str
    name: str = ""
    alias: str = ""

    @property
    def bound(self) -> str:
        """The name that it gives to the file."""
        return self.alias or self.name or self.module.partition(".")[0]

    @property
    def qualified(self) -> str:
        """What that name stands for: `torch` after `import torch.nn`."""
        if self.name:
            return f"{self.module}.{self.name}"
        return self.module if self.alias else self.bound

    @property
    def clause(self) -> str:
        """What follows the word `import`."""
        imported = self.name or self.module
        return f"{imported} as {self.alias}" if self.alias else imported


class ImportGroups(NamedTuple):
    """The lines of a file's imports. A blank line goes between the groups."""

    standard: list[str]
    third_party: list[str]
    local: list[str]

    def text(self) -> str:
        return "\n\n".join("\n".join(group) for group in self if group)

    def for_any_project(self) -> "ImportGroups":
        """As an import sorter leaves them at any line width, whether or not it knows the local modules."""
        standard, third_party, local = ([wrapped(line) for line in group] for group in self)
        return ImportGroups(standard, third_party, local and ["# isort: split", *local])


def wrapped(line: str, *, always: bool = False) -> str:
    """A `from` import with one name a line, if it is too long for an import sorter."""
    if (len(line) <= _SORTER_WIDTH and not always) or not line.startswith("from "):
        return line
    start, _, names = line.partition(" import ")
    return "\n".join([f"{start} import (", *(f"    {name}," for name in names.split(", ")), ")"])


def imports_of(statement: ast.stmt) -> list[Import]:
    """Empty for any other statement. A relative import keeps its dots."""
    if isinstance(statement, ast.Import):
        return [Import(each.name, "", each.asname or "") for each in statement.names]
    if isinstance(statement, ast.ImportFrom):
        module = "." * statement.level + (statement.module or "")
        return [Import(module, each.name, each.asname or "") for each in statement.names]
    return []


def is_standard(module: str) -> bool:
    return module.partition(".")[0] in sys.stdlib_module_names


def sort_imports(imports: Iterable[Import], local: Collection[str] = ()) -> ImportGroups:
    """In each group `import` comes before `from`. `local` names the modules that lie beside the file."""
    clauses: dict[str, list[str]] = {}
    lines = []
    for each in sorted(set(imports)):
        if each.name:
            clauses.setdefault(each.module, []).append(each.clause)
        else:
            lines.append((each.module, f"import {each.clause}"))
    for module, names in clauses.items():
        names.sort(key=lambda clause: not clause.split()[0].isupper())  # isort has constants before classes
        lines.append((module, f"from {module} import {', '.join(names)}"))
    groups = ImportGroups([], [], [])
    for module, line in lines:
        if module in local:
            groups.local.append(line)
        elif is_standard(module):
            groups.standard.append(line)
        else:
            groups.third_party.append(line)
    return groups
