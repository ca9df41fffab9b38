"""The repository's one support module: what it holds, where it goes, and how each file imports it."""

from __future__ import annotations

import ast
import itertools
import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

from cfgx.codegen.imports import imports_of
from cfgx.codegen.python_file import PythonFile
from cfgx.codegen.template import load
from cfgx.codemods.engine.changes import STUB, STUBS, SUPPORT_MARK, CodeChange, Supplied, aliased
from cfgx.codemods.engine.import_paths import is_on_path, package_name, packages_of
from cfgx.codemods.engine.module import Module
from cfgx.codemods.engine.nodes import Function, module_of
from cfgx.codemods.engine.project import Project
from cfgx.codemods.engine.snippets import snippet
from cfgx.syntax.python_parser import parse_python


def support_changes(project: Project, changes: Iterable[CodeChange]) -> Iterator[CodeChange]:
    """For each template that the unblocked jobs use, the change that writes and imports its module."""
    wanted: dict[Path, list[Supplied]] = defaultdict(list)
    for change in changes:
        for each in () if change.blocked else change.supplied:
            wanted[each.template].append(each)
    homes = {
        module_of(each.at): template for template in wanted if template != STUBS for each in wanted[template]
    }
    for stub in wanted.pop(STUBS, ()):
        if home := homes.get(module_of(stub.at)):
            wanted[home].append(stub)
        else:  # two lines of its own cost the file less than an import of the whole module
            change = CodeChange(project, stub.at)
            change.helper(stub.at, STUBS, STUB)
            yield change
    for template, uses in wanted.items():
        change = CodeChange(project, uses[0].at)
        users = list(dict.fromkeys(module_of(each.at) for each in uses))
        names = {each.name for each in uses}
        if earlier := _written_earlier(project, template):
            path = earlier.path
            _extend(change, earlier, template, names)
        else:
            path = _free_path(project, _best_folder(project, users), template)
            change.create(path, f"{SUPPORT_MARK}\n{module_text(template, names)}")
        _import(change, path, users, uses)
        yield change


def module_text(template: Path, names: Collection[str], present: Iterable[str] = ()) -> str:
    """The definitions of these names and all that they use, but for those that are `present`."""
    file = PythonFile(load(template))
    file.names.update(present)
    order = {name: index for index, name in enumerate(file.template.definitions)}
    file.define(*sorted(set(names) - {STUB}, key=lambda name: (order.get(name, len(order)), name)))
    file.docstring = file.docstring.strip() + "\n" * ("\n" in file.docstring.strip())
    has_stub = STUB in names and STUB not in file.names
    return file.text() + (f"\n\n{snippet(STUBS, STUB).code({})}" if has_stub else "")


def _written_earlier(project: Project, template: Path) -> Module | None:
    """Two migrations may use one file name, so the docstring must be the template's too."""
    named = (path for path in project.python_paths if os.path.basename(path).startswith(template.stem))
    title = load(template).docstring.strip().partition("\n")[0]
    return next(iter(project.mentioning(SUPPORT_MARK, title, among=named)), None)


def _extend(change: CodeChange, module: Module, template: Path, names: set[str]) -> None:
    present = {name for scope, name in module.bindings if scope is module.tree}
    text = module_text(template, names, present)
    body = parse_python(text).body[1:]
    if added := [statement for statement in body if not imports_of(statement)]:
        first = min(each.lineno for each in (added[0], *getattr(added[0], "decorator_list", ())))
        change.insert_after(module.tree.body[-1], "\n\n" + "\n".join(text.split("\n")[first - 1 :]))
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
        lines = [f"from {name} import {aliased(each.name, each.local)}" for each in own]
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
