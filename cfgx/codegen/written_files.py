"""Whether whole files are cfgx's own code, with at most other values for their constants.

It decides whether a user's file may be imported without being asked, so whatever it does not know is an edit.
"""

from __future__ import annotations

import ast
import builtins
import io
import tokenize
from collections.abc import Callable, Collection
from functools import cache

from cfgx.codegen.imports import Import, imports_of
from cfgx.codegen.matching import TreeMatcher, is_data, is_docstring
from cfgx.codegen.template import Definition, Template, defined_name, global_names
from cfgx.codegen.versions import TemplateSet, every_version
from cfgx.syntax.python_parser import parse_python_or_empty

_ANY_NAME = "ANY_NAME"
"""A template that declares this constant writes plain values under names that the source chose."""


def is_own_code(folder: str, entry: str, read: Callable[[str], str | None]) -> bool:
    """Whether the Python files that the templates in `folder` write all match one version of them.

    `entry` must be one of those files. `read` gives a file's text by its name, or None if it is missing.
    """
    for version in every_version():
        templates = {f"{name}.py": version.template(f"{folder}/{name}") for name in version.names_in(folder)}
        if entry in templates and all(
            FileMatcher(version, template).accepts(read(name)) for name, template in templates.items()
        ):
            return True
    return False


def edits_in(folder: str, entry: str, text: str, left_out: Collection[str] = ()) -> dict[str, str]:
    """The code of each top-level statement that is not as the nearest version writes it, by its name.

    A constant is no edit. A definition that is missing, or that nothing uses any more, is one, unless it
    is `left_out`.
    """
    nearest: dict[str, str] | None = None
    for version in every_version():
        name = f"{folder}/{entry.removesuffix('.py')}"
        if version.has(name) and nearest != {}:
            found = _edits(version, version.template(name), text, left_out)
            nearest = found if nearest is None or len(found) < len(nearest) else nearest
    return {entry: text} if nearest is None else nearest


def is_own_file(template: str, text: str, left_out: Collection[str] = ()) -> bool:
    """Whether some version of one template writes it, but for the definitions that are `left_out`."""
    versions = (version for version in every_version() if version.has(template))
    return any(FileMatcher(each, each.template(template), left_out).accepts(text) for each in versions)


def _edits(version: TemplateSet, template: Template, text: str, left_out: Collection[str]) -> dict[str, str]:
    if FileMatcher(version, template, left_out).accepts(text):
        return {}
    shared = [*version.names_in("."), *(f"job/{name}" for name in version.names_in("job"))]
    homes = [template, *map(version.template, shared)]
    body = parse_python_or_empty(text).body
    found = dict.fromkeys(sorted(set(_roots(template)) - set(map(defined_name, body))), "")
    used = {node.id for statement in body for node in global_names(statement)}
    used.update(_roots(template), template.optional)
    computes_constant = False
    for statement in body:
        name = defined_name(statement)
        known = [home.definitions[name] for home in homes if name in home.definitions]
        if isinstance(statement, ast.Import | ast.ImportFrom) or is_docstring(statement):
            continue
        if any(TreeMatcher(each, version.facts()).options_for(statement) is not None for each in known):
            found |= {} if name in used else {name: "never used"}
            continue
        if isinstance(statement, ast.Assign) and name.isupper() and (not known or name in template.optional):
            computes_constant |= not is_data(statement.value)
        else:
            name = name or "top-level code"
            found[name] = found.get(name, "") + ast.unparse(statement)
    imports = (ast.unparse(each) for each in body if isinstance(each, ast.Import | ast.ImportFrom))
    return found if found or computes_constant else {"imports": "; ".join(imports)}


class FileMatcher:
    """Accounts for each top-level statement of a file: a constant, a definition, or an import they use."""

    def __init__(self, version: TemplateSet, template: Template, left_out: Collection[str] = ()) -> None:
        self._template, self._facts, self._left_out = template, version.facts(), left_out
        self._input = version.template("constants").definitions["required_input"]
        self._imports: set[Import] = set()
        self._constants: list[tuple[str, ast.expr]] = []
        self._statements: dict[str, ast.stmt] = {}
        self._used: set[Import] = set()
        self._matched: set[str] = set()

    def accepts(self, text: str | None) -> bool:
        body = parse_python_or_empty(text).body if text and _is_utf8(text) else []
        if not body or not all(map(self._sort, body)):
            return False
        taken = {*self._statements, *(each.bound for each in self._imports), *vars(builtins)}
        optional = [name for name in self._template.optional if name in self._statements]
        return (
            all(name not in taken and self._has_imports_of(value) for name, value in self._constants)
            and all(self._has(self._template, name) for name in (*_roots(self._template), *optional))
            and self._matched == self._statements.keys()
            and self._used == self._imports
        )

    def _sort(self, statement: ast.stmt) -> bool:
        """File a statement under its kind. False if it has none, or defines a name a second time."""
        name = defined_name(statement)
        if isinstance(statement, ast.Assign) and self._is_constant(name, statement.value):
            self._constants.append((name, statement.value))
        elif isinstance(statement, ast.Import | ast.ImportFrom):
            self._imports.update(imports_of(statement))
        elif name and name not in self._statements:
            self._statements[name] = statement
        else:
            return is_docstring(statement)
        return True

    def _is_constant(self, name: str, value: ast.expr) -> bool:
        if name.isupper() or name in self._template.constants:
            return is_data(value, self._constructors()) or self._is_input(value)
        return _ANY_NAME in self._template.constants and name[:1].isalpha() and is_data(value)

    def _constructors(self) -> list[str]:
        meanings = (each for name in self._template.optional for each in self._template.meanings(name))
        return ["dict", *(each.bound for each in meanings if isinstance(each, Import))]

    def _is_input(self, value: ast.expr) -> bool:
        return TreeMatcher(self._input, self._facts).options_for(value) is not None

    def _has_imports_of(self, value: ast.expr) -> bool:
        home = self._input.template if self._is_input(value) else self._template
        return self._has_all_used_by(home, value)

    def _has_all_used_by(self, home: Template, node: ast.AST) -> bool:
        return all(self._has(home, used.id) for used in global_names(node))

    def _has(self, home: Template, name: str) -> bool:
        """Whether the file gives `name` the meaning that it has in the template `home`."""
        meanings = home.meanings(name)
        imported = self._imports.intersection(meanings)
        defined = next((each for each in meanings if isinstance(each, Definition)), None)
        if defined and not imported:
            return self._has_definition(defined)
        self._used |= imported
        return bool(imported) or not meanings

    def _has_definition(self, definition: Definition) -> bool:
        if definition.name in self._matched or definition.name in self._left_out:
            return True
        found = self._statements.get(definition.name)
        if found is None or TreeMatcher(definition, self._facts).options_for(found) is None:
            return False
        self._matched.add(definition.name)
        return self._has_all_used_by(definition.template, found)


@cache
def _roots(template: Template) -> list[str]:
    """The definitions that every file of the template has: those that it does not use itself."""
    used = {node.id for node in global_names(template.tree)}.union(template.optional)
    return [name for name, each in template.definitions.items() if name not in used and not each.is_inline]


def _is_utf8(text: str) -> bool:
    """Under another declared encoding, Python could find statements in what reads here as a comment."""
    lines = io.StringIO(text, newline=None)
    try:
        encoding, _ = tokenize.detect_encoding(lambda: lines.readline().encode(errors="replace"))
    except SyntaxError:
        return False
    return encoding.lower() in ("utf-8", "utf8", "utf-8-sig")
