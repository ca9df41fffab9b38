"""Turns changes into new file contents. A job that cannot be applied whole is not applied at all."""

from __future__ import annotations

import ast
import builtins
import os
import re
import symtable
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from cfgx.base.edits import OverlapError, TextEdit
from cfgx.base.files import masked, to_bytes, to_text, unmasked
from cfgx.base.findings import Finding
from cfgx.base.values import Position
from cfgx.base.writing import Rewritten, new_file_bytes
from cfgx.codemods.engine.changes import CodeChange, Planned
from cfgx.codemods.engine.edits import PREFIX, EditError, FileEdits, edited_text, fault_message
from cfgx.codemods.engine.import_paths import own_modules
from cfgx.codemods.engine.local_imports import local_imports
from cfgx.codemods.engine.module import Module
from cfgx.codemods.engine.project import Project
from cfgx.codemods.engine.resolving import star_imports
from cfgx.codemods.engine.scopes import name_bindings
from cfgx.codemods.engine.support import support_changes
from cfgx.codemods.engine.written_imports import missing_import

PARALLEL_FROM = 150_000
"""Characters of Python to rewrite, from which more processes repay their start."""
_LEFT = re.compile(rf"(?m)^[ \t]*# {re.escape(PREFIX)} ([\w-]+): (.*(?:\n[ \t]*#   .*)*)")


def apply(project: Project, changes: Sequence[CodeChange]) -> tuple[list[Rewritten], list[Finding]]:
    results: dict[str, tuple[FileEdits, bytes | str]] = {}
    for change in changes:
        _block_if_outside(project, change)
    while True:
        _block_entangled(changes)
        support = list(support_changes(project, changes))
        files = _gather(project, [*changes, *support])
        stale = [file for file in files if file.path not in results or results[file.path][0] != file]
        results.update(
            (file.path, (file, result)) for file, result in zip(stale, _run_all(stale), strict=True)
        )
        failed = {file.path: fault for file in files if isinstance(fault := results[file.path][1], str)}
        shared = {planned.path for change in support for planned in change.planned}
        victims = [
            (change, path)
            for change in changes
            if not change.blocked
            for path in (change.paths | shared if change.supplied else change.paths) & set(failed)
        ]
        if not victims:
            break
        for change, path in victims:
            reason = re.sub(r" at line \d+", "", failed[path])
            message = f"{os.path.basename(path)} cannot be rewritten: {reason}"
            change.block(change.anchor, "edit-failed", message, "Migrate this job by hand.")
    for path, fault in failed.items():
        message = f"its TODO comments cannot be written: {fault}"
        project.findings.append(
            Finding("edit-failed", "warning", message, Position(path), "See this report.")
        )
    contents = {file.path: new for file in files if isinstance(new := results[file.path][1], bytes)}
    rewritten = [
        Rewritten(path, project.data(path), new)
        for path, new in contents.items()
        if new != project.data(path)
    ]
    created = {
        path: text
        for change in (*changes, *support)
        if not change.blocked
        for path, text in change.created.items()
    }
    rewritten += [Rewritten(path, None, new_file_bytes(path, text)) for path, text in created.items()]
    said = [finding for finding, _ in _said(changes)]
    return sorted(rewritten), list(dict.fromkeys([*project.findings, *said]))


def left_earlier(project: Project, paths: Iterable[str], findings: Sequence[Finding]) -> Iterator[Finding]:
    """The TODOs that an earlier run left, and that this one did not find again."""
    known = {(finding.code, finding.position.path) for finding in findings if finding.position}
    for path in paths:
        if PREFIX.encode() in project.data(path):
            text = to_text(project.data(path))
            for match in _LEFT.finditer(text):
                if (match[1], path) not in known:
                    where = Position(path, text.count("\n", 0, match.start()) + 1)
                    message = " ".join(re.sub(r"\n\s*#", "", match[2]).split())
                    yield Finding(match[1], "error", message, where, "Remove the comment once it is done.")


def _said(changes: Iterable[CodeChange]) -> Iterator[tuple[Finding, Planned | None]]:
    """A cause is said once in a file, at its first line. The report names the other lines."""
    causes: dict[object, list[tuple[Finding, Planned | None]]] = defaultdict(list)
    for change in changes:
        for finding, comment in change.blockers if change.blocked else change.remarks:
            path = finding.position and finding.position.path
            causes[path, finding.code, finding.message, finding.severity].append((finding, comment))
    for places in causes.values():
        by_line = {each[0].position.line if each[0].position else 0: each for each in reversed(places)}
        first, *others = sorted(by_line)
        finding, comment = by_line[first]
        if others:
            lines = f"line{'s' * (len(others) > 1)} {', '.join(map(str, others))}"
            finding = replace(finding, hint=f"{finding.hint} The same at {lines}.".strip())
        yield finding, comment


def _block_if_outside(project: Project, change: CodeChange) -> None:
    """Jobs that lie outside PATH may share such a file, so it must not change."""
    touched = {*(planned.path for planned in change.planned), *(c.path for _, c in change.blockers if c)}
    if outside := sorted(path for path in touched if path not in project):
        top = os.path.commonpath([os.path.abspath(each) for each in (project.root, *outside)])
        message = (
            f"the job needs changes in {os.path.relpath(outside[0], project.root)}, which is outside PATH"
        )
        hint = f"Run the codemod on {os.path.relpath(top, project.root)}, as seen from PATH."
        change.block(change.anchor, "outside-path", message, hint)


def _block_entangled(changes: Sequence[CodeChange]) -> None:
    """Jobs that share code go together, and must agree on what becomes of it."""
    sharers: dict[tuple[str, object], list[CodeChange]] = defaultdict(list)
    wanted: dict[tuple[object, ...], dict[object, list[CodeChange]]] = defaultdict(lambda: defaultdict(list))
    for change in changes:
        for planned in change.planned:
            if not planned.neutral:
                sharers[planned.place].append(change)
            if change.blocked:
                continue
            if isinstance(edit := planned.edit, TextEdit):
                wanted[planned.place][edit.new].append(change)
            elif edit.kind not in ("before", "after"):
                wanted[*planned.place, edit.kind][edit.code].append(change)
        for path, text in () if change.blocked else change.created.items():
            wanted[path,][text].append(change)
    for key, versions in wanted.items():
        for change in [each for group in versions.values() for each in group] if len(versions) > 1 else ():
            message = (
                f"code in {os.path.basename(str(key[0]))} would have to be rewritten in two different ways"
            )
            change.block(
                change.anchor, "shared-code", message, "Give each job its own copy of it, and run again."
            )
    pending = [change for change in changes if change.blocked]
    for blocked in pending:
        for place in sorted({*blocked.claimed, *(p.place for p in blocked.planned if not p.neutral)}):
            for change in sharers.pop(place, ()):
                if not change.blocked:
                    message = "this job shares code with one that cannot be migrated"
                    hint = "Settle that job's TODO, or leave it out with --exclude."
                    change.block(change.anchor, "shared-code", message, hint)
                    pending.append(change)


def _gather(project: Project, changes: Sequence[CodeChange]) -> list[FileEdits]:
    files: dict[str, FileEdits] = {}

    def file(path: str) -> FileEdits:
        if path not in files:
            module = project.module(path) if path.endswith(".py") else None
            text = module.text if module else to_text(project.data(path))
            files[path] = FileEdits(
                path, text, module.encoding if module else "utf-8", module is not None, project.target_release
            )
        return files[path]

    for path, edit, _ in (comment for _, comment in _said(changes) if comment and comment.path in project):
        if isinstance(edit, TextEdit):
            file(path).text_todos.append(edit)
        else:
            file(path).edits.append(edit)
    for change in changes:
        if not change.blocked:
            for path, edit, _ in change.planned:
                if isinstance(edit, TextEdit):
                    file(path).text_edits.append(edit)
                else:
                    file(path).edits.append(edit)
            for path, lines in change.imports.items():
                file(path).imports += lines
            for path, lines in change.late_imports.items():
                file(path).late_imports += lines
            for path, definitions in change.definitions.items():
                file(path).definitions += definitions.values()
            for path, packages in change.retired.items():
                if path in project:
                    file(path).retired |= packages
    created = {path for change in changes if not change.blocked for path in change.created}
    uses = [use for change in changes if not change.blocked for use in change.import_uses]
    for each in files.values():
        each.edits, each.definitions = list(dict.fromkeys(each.edits)), list(dict.fromkeys(each.definitions))
        if each.is_python:
            _note_shared_names(project, each, files)
        if each.retired and (module := each.is_python and project.module(each.path)):
            each.local_imports = local_imports(module, each, uses)
        if each.imports or each.local_imports:
            each.first_party, each.siblings = own_modules(project, each.path, created)
    return list(files.values())


def _note_shared_names(project: Project, file: FileEdits, files: Mapping[str, FileEdits]) -> None:
    """What other files take from this one, and what this one takes from a retired library's `*`."""
    for path in project.importers(file.path):
        file.exported |= project.imports(path)[file.path]
    if "*" in file.exported:
        for user in project.mentioning("import *", among=project.above(file.path)[1:]):
            edits = files[user.path].edits if user.path in files else []
            retired = file.retired if any(edit.kind != "comment" for edit in edits) else set()
            taken = _unbound_names(project, user).items()
            file.exported |= {name for name, meant in taken if meant.partition(".")[0] not in retired}
    if file.retired and (module := project.module(file.path)):
        for star in star_imports(module):
            if star.partition(".")[0] in file.retired:
                unbound = _unbound_names(project, module).items()
                file.starred[star] = {name for name, meant in unbound if meant in ("", f"{star}.{name}")}


def _unbound_names(project: Project, module: Module) -> dict[str, str]:
    """The names that only a `*` can supply: the imported name of each, or its own, or "" if unknown."""
    flow = project.flow
    loads = (node for nodes in module.loads.values() for node in nodes if isinstance(node, ast.Name))
    return {
        load.id: flow.name(load) or (load.id if flow.bindings(load) else "")
        for load in loads
        if not hasattr(builtins, load.id) and load.id != "__file__" and not name_bindings(load)
    }


def _run_all(files: Sequence[FileEdits]) -> list[bytes | str]:
    workers = min(len(files), os.cpu_count() or 1, 8)
    if workers < 2 or sum(len(file.text) for file in files if file.is_python) < PARALLEL_FROM:
        return [_run(file) for file in files]
    from concurrent.futures import ProcessPoolExecutor

    with ProcessPoolExecutor(workers) as pool:
        return list(pool.map(_run, files))


def _run(file: FileEdits) -> bytes | str:
    """The new bytes, or why there are none."""
    try:
        if not file.is_python:
            return to_bytes(edited_text(file))
        from cfgx.codemods.engine.rewriting import rewrite

        # libcst and symtable refuse the lone surrogates that stand for unknown bytes.
        plain = masked(file.text)
        text = rewrite(replace(file, text=plain))
        if missing := undefined_names(text) - undefined_names(plain):
            return f"the name {min(missing)} would be undefined"
        if any(edit.kind != "comment" for edit in file.edits) and (
            lack := missing_import(plain, text, file.release)
        ):
            return lack
        return (text if plain == file.text else unmasked(text)).encode(file.encoding, "surrogateescape")
    except (EditError, OverlapError, SyntaxError, UnicodeError) as error:
        return str(error)
    except Exception as error:
        return fault_message(error)


def undefined_names(text: str) -> set[str]:
    """The globals that are read and never bound. Raises SyntaxError for code that does not compile."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        tables = [symtable.symtable(text, "<new>", "exec")]
    read, bound = set(), {*dir(builtins), "__file__"}
    for table in tables:
        tables += table.get_children()
        for symbol in table.get_symbols():
            if table is tables[0] or symbol.is_global():
                if symbol.is_assigned() or symbol.is_imported():
                    bound.add(symbol.get_name())
                elif symbol.is_referenced():
                    read.add(symbol.get_name())
    return read - bound
