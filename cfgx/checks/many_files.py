"""Checks many files at once, so that each job is reported once, whichever of its files are among them."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Set
from itertools import groupby
from typing import NamedTuple

from cfgx.base.files import Files
from cfgx.base.findings import CfgxError, Finding, internal_error
from cfgx.base.values import Position
from cfgx.checks.repository import CheckOptions, FileToCheck, check_entry, rank_of
from cfgx.checks.running import Earlier
from cfgx.checks.skipping import Skipped, unread_parts
from cfgx.checks.workers import shared_out
from cfgx.translator.reading import Reading

PARALLEL_FROM = 50
"""With fewer files, starting the processes takes longer than it saves."""


class FileReport(NamedTuple):
    """What checking one file gave. It holds no job, so it is small, and can come from another process."""

    entry: FileToCheck
    findings: tuple[Finding, ...] = ()
    fixable: frozenset[Finding] = frozenset()
    jobs: tuple[str, ...] = ()
    failure: tuple[Finding, ...] = ()
    """Why a file that the user named could not be read as a job, or how cfgx failed on any file."""
    skipped: str = ""
    """Why a file of a folder was not read, where it may hold a job."""
    unread_parts: tuple[Skipped, ...] = ()
    parts: frozenset[str] = frozenset()
    """The files of its jobs that are no jobs of their own."""
    sought: frozenset[str] = frozenset()
    """Every path that was looked for, whether or not a file is there."""


def check_entries(
    entries: Iterable[FileToCheck], files: Files, options: CheckOptions, processes: int = 1
) -> Iterator[FileReport]:
    """A file that is part of a job is not checked again as a job of its own."""
    listed = list(entries)
    parts: set[str] = set()
    with shared_out(_Checker(files, options), processes if len(listed) >= PARALLEL_FROM else 1) as run:
        ranks = {}
        for entry, rank in zip(listed, run(_Checker.rank, listed), strict=True):
            if isinstance(rank, FileReport):
                yield rank
            else:
                ranks[entry] = rank
        for _, of_one_kind in groupby(sorted(ranks, key=ranks.__getitem__), lambda entry: ranks[entry][0]):
            left = (entry for entry in of_one_kind if os.path.normpath(entry.path) not in parts)
            for report in run(_Checker.check, left):
                # A process may have checked the file before it turned out to be a part of another job.
                if os.path.normpath(report.entry.path) not in parts:
                    parts.update(report.parts)
                    yield report


def concerning(changed: Set[str], reports: Iterable[FileReport]) -> Iterator[FileReport]:
    """The reports on jobs that look for one of these absolute paths."""
    for report in reports:
        if report.failure or not changed.isdisjoint(map(os.path.abspath, report.sought)):
            # A name that was set may be meant for one of the other jobs.
            yield report._replace(findings=tuple(f for f in report.findings if f.code != "unused-set"))


class _Checker:
    def __init__(self, files: Files, options: CheckOptions) -> None:
        self.files, self.options = files, options
        self.earlier: Earlier = {}

    def rank(self, entry: FileToCheck) -> tuple[int, int, str] | FileReport:
        try:
            return rank_of(entry, self.files, self.options)
        except Exception as error:
            return self._crashed(entry, error)

    def check(self, entry: FileToCheck) -> FileReport:
        files = self.files.replaced({})
        files.sought = set()
        try:
            _, found, readings, failure, skipped = check_entry(entry, files, self.options, self.earlier)
        except Exception as error:
            return self._crashed(entry, error)
        return FileReport(
            entry,
            tuple(each.finding for each in found),
            frozenset(each.finding for each in found if each.fix),
            tuple(reading.path for reading in readings),
            tuple(failure.findings) if failure else (),
            skipped,
            tuple(dict.fromkeys(part for reading in readings for part in unread_parts(reading))),
            frozenset(path for reading in readings for path in _parts_of(reading)),
            frozenset(files.sought),
        )

    def _crashed(self, entry: FileToCheck, error: Exception) -> FileReport:
        """With `keep_going`, a fault in cfgx fails the one file that shows it."""
        if isinstance(error, CfgxError) or not self.options.keep_going:
            raise error
        return FileReport(entry, failure=(internal_error(error, Position(entry.path)).finding,))


def _parts_of(reading: Reading) -> set[str]:
    stated = {os.path.normpath(s.position.path) for s in reading.settings if s.position}
    # Code that a job merely imports may be another job's entry.
    return stated | {path for path in reading.job.files.opened if not path.endswith(".py")}
