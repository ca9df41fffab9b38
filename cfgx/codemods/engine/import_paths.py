"""What a file is sure to be able to import, judged by its own imports and by how it is started."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from cfgx.codemods.engine.launches import starts_of
from cfgx.codemods.engine.module import Module, imported_name
from cfgx.codemods.engine.nodes import parent
from cfgx.codemods.engine.project import Project
from cfgx.job.job import SHELL_SUFFIXES


def is_on_path(project: Project, module: Module, folder: str) -> bool:
    """Whether `folder` is on `sys.path` whenever the file runs."""
    path = module.path
    if _folder(path) == folder:
        return _imports_a_sibling(project, module) or (
            not _runs_in_a_package(project, path)
            and all(_imports_by_bare_name(project, each, path) for each in project.importers(path))
        )
    scripts = [
        each for each in project.above(path) if _is_script(project, each) or not project.importers(each)
    ]
    return bool(scripts) and all(
        _folder(each) == folder and not _runs_in_a_package(project, each) for each in scripts
    )


def package_name(project: Project, module: Module, folder: str) -> str:
    """What the file writes before the name of a module in `folder`, such as `..` or `tools.`; or ""."""
    for name, target in (*_absolute_imports(project, module), *_own_names(project, module)):
        if folder in (chain := _packages_along(name, target)):
            return "".join(f"{part}." for part in name.split(".")[: chain.index(folder) + 1])
    if _is_package_member(project, module) and folder in (chain := _own_packages(project, module.path)):
        return "." * (chain.index(folder) + 1)
    return ""


def packages_of(project: Project, module: Module) -> list[str]:
    """The folders of the packages that the file lies in or imports."""
    imported = (
        _packages_along(*each) for each in (*_own_names(project, module), *_absolute_imports(project, module))
    )
    found = [*_own_packages(project, module.path), *(folder for chain in imported for folder in chain)]
    return [folder for folder in found if not os.path.relpath(folder, project.root).startswith("..")]


def own_modules(project: Project, path: str, created: Collection[str]) -> tuple[set[str], set[str]]:
    """The top-level names that an import sorter run at the root takes for the repository's, and the rest."""
    module = project.module(path)
    targets = {name.partition(".")[0] for name, _ in _absolute_imports(project, module)} if module else set()
    inside = (Path(os.path.relpath(each, project.root)).with_suffix("") for each in created)
    targets |= {part for each in inside for part in each.parts}
    places = [os.path.normpath(os.path.join(project.root, base)) for base in (".", "src")]
    first = {
        name
        for name in targets
        for stem in (os.path.normpath(os.path.join(place, name)) for place in places)
        if os.path.isdir(stem) or f"{stem}.py" in project or f"{stem}.py" in created
    }
    top = _own_packages(project, path)[-1]
    if os.path.normpath(os.path.join(top, "__init__.py")) in project:
        first.add(os.path.basename(top))
    return first, targets - first


def _folder(path: str) -> str:
    return os.path.dirname(path) or "."


def _absolute_imports(project: Project, module: Module) -> Iterator[tuple[str, str]]:
    """Each module of the project that the file always imports by its full name, and that module's file."""
    for alias in module.aliases:
        statement = parent(alias)
        base = getattr(statement, "module", None)
        if parent(statement) is module.tree and not getattr(statement, "level", 0):
            for name in (f"{base}.{alias.name}", base) if base else (alias.name,):
                if target := project.resolve(module.path, name):
                    yield name, target
                    break


def _own_names(project: Project, module: Module) -> list[tuple[str, str]]:
    """The one full name under which the file is imported, if it has no relative import to go by."""
    if _has_relative_import(module) or not _is_package_member(project, module):
        return []
    importers = filter(None, map(project.module, project.importers(module.path)))
    names = {
        each for user in importers for each in _absolute_imports(project, user) if each[1] == module.path
    }
    return list(names) if len(names) == 1 else []


def _has_relative_import(module: Module) -> bool:
    return any(imported_name(alias).startswith(".") for alias in module.aliases)


def _packages_along(name: str, target: str) -> list[str]:
    """The folder of each package in a dotted name, outermost first."""
    count = name.count(".") + (os.path.basename(target) == "__init__.py")
    return [os.path.normpath(Path(target).parents[up]) for up in reversed(range(count))]


def _own_packages(project: Project, path: str) -> list[str]:
    """The file's folder, then those above it that are packages too."""
    folders = [_folder(path)]
    for folder in project.folders_above(os.path.dirname(path))[1:]:
        if os.path.normpath(os.path.join(folder, "__init__.py")) not in project:
            break
        folders.append(folder or ".")
    return folders


def _imports_a_sibling(project: Project, module: Module) -> bool:
    """One that the root could also supply does not count: `-m` would find that."""
    at_root = os.path.join(project.root, "")
    return any(
        _folder([*_packages_along(name, target), target][0]) == _folder(module.path)
        and project.resolve(at_root, name) in (None, target)
        for name, target in _absolute_imports(project, module)
    )


def _is_script(project: Project, path: str) -> bool:
    return b"__main__" in project.data(path) or bool(starts_of(project, [path]))


def _runs_in_a_package(project: Project, path: str) -> bool:
    """Whether a relative import, a `-m` or an entry point says so, or the folder is a package."""
    if re.search(rb"(?m)^from +\.", project.data(path)):
        return True
    folder, stem = Path(path).absolute().parent.name, Path(path).stem
    if _folder(path) != project.root and os.path.join(_folder(path), "__init__.py") in project:
        return True
    texts = (
        each for each in project.paths if each.endswith((*SHELL_SUFFIXES, ".md", ".rst", ".toml", ".cfg"))
    )
    dotted = os.fsencode(f"{folder}.{stem}")
    return any(dotted in project.data(each) for each in texts)


def _is_package_member(project: Project, module: Module) -> bool:
    """Whether the file only ever runs under a dotted name."""
    if _has_relative_import(module):
        return True
    importers = project.importers(module.path)
    return (
        bool(importers)
        and not _is_script(project, module.path)
        and not any(_imports_by_bare_name(project, each, module.path) for each in importers)
    )


def _imports_by_bare_name(project: Project, importer: str, path: str) -> bool:
    stem = re.escape(os.fsencode(Path(path).stem))
    return bool(re.search(rb"(?m)^\s*(?:from +|import +(?:\w+, *)*)%s\b" % stem, project.data(importer)))
