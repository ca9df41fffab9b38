"""Applies fixes one at a time in memory, and keeps those that a new check confirms."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator

from cfgx.base.files import Files, decode
from cfgx.base.findings import CfgxError, Finding
from cfgx.checks.repository import CheckedFile, CheckOptions, FileToCheck, check_entry
from cfgx.checks.running import Found
from cfgx.editing.apply import apply_changes, apply_replacements
from cfgx.editing.changes import CannotEdit, Migrate, Replace
from cfgx.job.scanning import scan

_MOST_FIXES = 200


class Fixer:
    """Collects the edited texts of all the fixes that hold."""

    def __init__(self, files: Files, options: CheckOptions, wanted: Callable[[Finding], bool]) -> None:
        self._files, self._options, self._wanted = files, options, wanted
        self.texts: dict[str, str] = {}
        self.fixed: list[Finding] = []
        self.declined: dict[tuple[str, str], str] = {}
        """Why a fix was not applied, by the finding's code and message."""

    @property
    def files(self) -> Files:
        return self._files.replaced(self.texts)

    def fix(self, entry: FileToCheck) -> None:
        checked = check_entry(entry, self.files, self._options)
        for _ in range(_MOST_FIXES):
            found = next(self._open(checked), None)
            if found is None:
                return
            try:
                checked = self._try(found, checked)
                self.fixed.append(found.finding)
            except (CannotEdit, CfgxError) as reason:
                self.declined[found.finding.code, found.finding.message] = str(reason)

    def _open(self, checked: CheckedFile) -> Iterator[Found]:
        for found in checked.found:
            finding = found.finding
            if found.fix and (finding.code, finding.message) not in self.declined and self._wanted(finding):
                yield found

    def _try(self, found: Found, before: CheckedFile) -> CheckedFile:
        texts = {os.path.normpath(path): text for path, text in self._edit(found, before).items()}
        after = check_entry(before.entry, self.files.replaced(texts), self._options)
        code = found.finding.code
        if len(after.readings) < len(before.readings):
            raise CannotEdit("the job could not be read after the edit")
        if _count(after.found)[code] >= _count(before.found)[code]:
            raise CannotEdit("the edit would not fix it")
        # What a first error hid may surface; a job that ran must not come out refused.
        if not _errors(before.found) and _errors(after.found):
            raise CannotEdit(f"the edit would cause another error: {_errors(after.found)[0].message}")
        self.texts |= texts
        return after

    def _edit(self, found: Found, checked: CheckedFile) -> dict[str, str]:
        if isinstance(found.fix[0], Migrate):
            return self._migrate(found.fix[0].dialect, checked)
        if found.reading is None:
            return apply_replacements(self.files, [each for each in found.fix if isinstance(each, Replace)])
        return apply_changes(found.reading, found.fix)

    def _migrate(self, dialect: str, checked: CheckedFile) -> dict[str, str]:
        if not self._files.disk:
            raise CannotEdit("this fix needs your whole repository, so run `cfgx check --fix` there")
        from cfgx.codemods.engine.applying import apply
        from cfgx.codemods.engine.project import Project
        from cfgx.codemods.migrations import find_migration

        own = {os.path.normpath(checked.entry.path)}
        own.update(path for reading in checked.readings for path in reading.job.files.opened)
        root = checked.entry.root or os.path.dirname(checked.entry.path) or "."
        pin = next((reading.job.release for reading in checked.readings), None)
        project = Project(
            root,
            scan(root),
            given=self._options.given,
            source_release=pin,
            target_release=pin,
            world_size=self._options.world_size,
            texts=self.texts,
        )
        changes = [
            each for each in find_migration(dialect, dialect)(project) if not own.isdisjoint(each.paths)
        ]
        files, findings = apply(project, changes)
        if not files or any(change.blocked for change in changes):
            errors = (finding.message for finding in findings if finding.severity == "error")
            raise CannotEdit(next(errors, "the codemod cannot find the code to change"))
        return {file.path: decode(file.after, file.path).text for file in files}


def _count(found: Iterable[Found]) -> Counter[str]:
    return Counter(each.finding.code for each in found)


def _errors(found: Iterable[Found]) -> list[Finding]:
    return [each.finding for each in found if each.finding.severity == "error"]
