"""The repository's one support module: what it holds, where it goes, and how each file imports it."""

from __future__ import annotations

import ast
import itertools
import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from textwrap import dedent

from cfgx.base.files import to_bytes
from cfgx.codegen.imports import imports_of
from cfgx.codegen.python_file import PythonFile
from cfgx.codegen.template import defined_name, first_line, load
from cfgx.codemods.engine.changes import STUB, STUBS, SUPPORT_MARK, CodeChange, Supplied, aliased
from cfgx.codemods.engine.edits import NodeEdit
from cfgx.codemods.engine.import_paths import is_on_path, package_name, packages_of
from cfgx.codemods.engine.module import Module
from cfgx.codemods.engine.nodes import Function, module_of
from cfgx.codemods.engine.project import Project
from cfgx.codemods.engine.snippets import snippet
from cfgx.codemods.engine.trimming import IsNamed, members, named_in, names_read, trimmed
from cfgx.syntax.python_parser import parse_python


def support_changes(project: Project, changes: Iterable[CodeChange]) -> Iterator[CodeChange]:
    """For each template that the unblocked jobs use, the change that writes and imports its module."""
    jobs = [change for change in changes if not change.blocked and change.supplied]
    places = _places(project, jobs)
    wanted: dict[tuple[Path, str], list[Supplied]] = defaultdict(list)
    supplied = [each for job in jobs for each in job.supplied]
    templates = {module_of(each.at): each.template for each in supplied if each.template != STUBS}
    for each in supplied:
        user = module_of(each.at)
        template = templates.get(user) if each.template == STUBS else each.template
        if template:
            wanted[template, places[user]].append(each)
        else:  # two lines of its own cost the file less than an import of the whole module
            change = CodeChange(project, each.at)
            change.helper(each.at, STUBS, STUB)
            yield change
    for (template, place), uses in wanted.items():
        change = CodeChange(project, uses[0].at)
        users = list(dict.fromkeys(module_of(each.at) for each in uses))
        own = [job for job in jobs if places[module_of(job.supplied[0].at)] == place]
        is_named = named_in(_code_of(project, place, own)) if all(job.trims_support for job in own) else None
        text = module_text(template, {each.name for each in uses}, is_named)
        if earlier := _written_earlier(project, template, place):
            path = earlier.path
            _extend(change, earlier, text)
        else:
            path = _free_path(project, _best_folder(project, users), template)
            change.create(path, f"{SUPPORT_MARK}\n{text}")
        _import(change, path, users, uses)
        yield change


def _code_of(project: Project, place: str, jobs: Sequence[CodeChange]) -> list[bytes]:
    """What may call the module's objects: any file, since a job may import it by a string, and new code."""
    paths = {path for path in project.python_paths if not place or path.startswith(place + os.sep)}
    paths.update(path for job in jobs for path in job.program)
    edits = (each.edit for job in jobs for each in job.planned)
    written = (part for edit in edits if isinstance(edit, NodeEdit) for part in edit.code)
    return [*map(project.data, paths), *map(to_bytes, written)]


def _places(project: Project, jobs: Sequence[CodeChange]) -> dict[Module, str]:
    """A project that is installed by itself gets its own module, unless one of its jobs reaches out of it."""
    places = {
        (user := module_of(each.at)): _inner_project(project, user.path) for j in jobs for each in j.supplied
    }
    for job in jobs:
        if len(spanned := {places[module_of(each.at)] for each in job.supplied}) > 1:
            places = {user: "" if place in spanned else place for user, place in places.items()}
    return places


def _inner_project(project: Project, path: str) -> str:
    """The nearest folder below the root that has its own setup.py or pyproject.toml; else empty."""
    folders = project.folders_above(os.path.dirname(path))[:-1]
    names = ("setup.py", "pyproject.toml")
    return next((each for each in folders if any(os.path.join(each, name) in project for name in names)), "")


def module_text(template: Path, names: Collection[str], is_named: IsNamed | None = None) -> str:
    """The definitions of these names and all that they use. With `is_named`, only the methods in use."""
    read: set[str] = set()
    while True:
        file = PythonFile(load(template))
        if is_named:
            file.edit = partial(trimmed, is_named=lambda name: name in read or is_named(name))
        order = {name: index for index, name in enumerate(file.template.definitions)}
        file.define(*sorted(set(names) - {STUB}, key=lambda name: (order.get(name, len(order)), name)))
        file.docstring = file.docstring.strip() + "\n" * ("\n" in file.docstring.strip())
        text = file.text()
        if not is_named or read >= (found := names_read(text)):
            break
        read.update(found)
    has_stub = STUB in names and STUB not in file.names
    return text + (f"\n\n{snippet(STUBS, STUB).code({})}" if has_stub else "")


def _written_earlier(project: Project, template: Path, place: str) -> Module | None:
    """Two migrations may use one file name, so the docstring must be the template's too."""
    named = (path for path in project.python_paths if os.path.basename(path).startswith(template.stem))
    title = load(template).docstring.strip().partition("\n")[0]
    found = project.mentioning(SUPPORT_MARK, title, among=named)
    return min(found, key=lambda each: _inner_project(project, each.path) != place, default=None)


def _extend(change: CodeChange, module: Module, text: str) -> None:
    """Add the definitions and methods of `text` that the user's copy lacks."""
    body, lines = parse_python(text).body[1:], text.split("\n")

    def source(statements: Iterable[ast.stmt], gap: str) -> str:
        pieces = (lines[first_line(each) - 1 : each.end_lineno] for each in statements)
        return "\n".join(gap + dedent("\n".join(piece)) for piece in pieces)

    present = {
        name: nodes[-1] for (scope, name), nodes in module.bindings.items() if scope is module.tree and nodes
    }
    for cls in body:
        if isinstance(cls, ast.ClassDef) and isinstance(old := present.get(cls.name), ast.ClassDef):
            lacking = [each for name, each in members(cls).items() if not module.bindings.get((old, name))]
            if lacking:
                change.insert_after(old.body[-1], source(lacking, "\n"))
    if added := [each for each in body if not imports_of(each) and defined_name(each) not in present]:
        change.insert_after(module.tree.body[-1], source(added, "\n\n"))
    if change.planned:
        known = {each for statement in module.tree.body for each in imports_of(statement)}
        change.imports[module.path] = [
            f"from {each.module} import {each.clause}" if each.name else f"import {each.clause}"
            for statement in body
            for each in imports_of(statement)
            if each not in known
        ]


def _best_folder(project: Project, users: Sequence[Module]) -> str:
    """The folder that holds all the users, unless a package of theirs spares them a change to `sys.path`."""
    shared = os.path.commonpath([os.path.abspath(os.path.dirname(user.path)) for user in users])
    folder = os.path.normpath(os.path.join(project.root, os.path.relpath(shared, project.root)))
    if all(is_on_path(project, user, folder) for user in users):
        return folder
    packages = (folder, *packages_of(project, users[0]))
    return next((each for each in packages if all(package_name(project, u, each) for u in users)), folder)


def _free_path(project: Project, folder: str, template: Path) -> str:
    """A file of the same name in any folder could be imported in its place."""
    taken = set(map(os.path.basename, project.python_paths))
    names = (f"{template.stem}_{n}.py" if n > 1 else template.name for n in itertools.count(1))
    paths = (os.path.normpath(os.path.join(folder, name)) for name in names if name not in taken)
    return next(path for path in paths if not os.path.lexists(path))


def _import(change: CodeChange, path: str, users: Sequence[Module], uses: Sequence[Supplied]) -> None:
    """All files go by the bare name or all by the package, since two names would load two copies."""
    project, folder, stem = change.project, os.path.dirname(path) or ".", Path(path).stem
    packages = [package_name(project, user, folder) for user in users]
    for user, package in zip(users, packages, strict=True):
        own = [each for each in uses if module_of(each.at) is user]
        name = f"{package}{stem}" if all(packages) else stem
        named = [each for each in own if each.local]
        lines = [f"from {name} import {aliased(each.name, each.local)}" for each in named]
        change.import_uses += zip(lines, (each.at for each in named), strict=True)
        if all(packages) or is_on_path(project, user, folder):
            change.imports.setdefault(user.path, []).extend(lines)
        else:
            definitions = (each for each in user.tree.body if isinstance(each, Function | ast.ClassDef))
            first = min((*definitions, *(each.at for each in own)), key=lambda at: getattr(at, "lineno", 0))
            change.late_imports[user.path] = [_path_line(change, first, folder), *lines]


def _path_line(change: CodeChange, at: ast.AST, folder: str) -> str:
    steps = Path(os.path.relpath(folder, os.path.dirname(module_of(at).path) or ".")).parts
    up, down = steps.count(".."), "/".join(step for step in steps if step != "..")
    place = f"{change.symbol(at, 'pathlib.Path')}(__file__).resolve().{f'parents[{up}]' if up else 'parent'}"
    return f"{change.package(at, 'sys')}.path.append(str({place}{f' / {down!a}' if down else ''}))"
