"""Lists the files that `check` is to look at."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence

from cfgx.base.patterns import lazy_pattern
from cfgx.checks.repository import SUFFIXES, FileToCheck
from cfgx.checks.settings import Settings
from cfgx.checks.skipping import Skipped

_NO_JOB = lazy_pattern(r"\b(?:(?:iter_\d+|release)/run_config\.yaml|booster_setup\.py)$")
"""Megatron's record of a run, in each of its checkpoints, and the support module that a codemod writes."""


class Listing:
    """The files that may hold a job, each once, and what could not be listed."""

    def __init__(self) -> None:
        self.entries: dict[FileToCheck, None] = {}
        self.passed_over: list[Skipped] = []
        self._files: list[str] = []
        self._links: list[str] = []

    def add_file(self, path: str) -> None:
        self.entries[FileToCheck(path)] = None
        self._files.append(path)

    def add_folder(self, folder: str, settings: Settings, exclude: Sequence[str]) -> None:
        from cfgx.job.scanning import scan

        def is_candidate(path: str) -> bool:
            excluded = settings.values.get("exclude")
            is_named_so = path.lower().endswith(SUFFIXES) and not _NO_JOB.search(path)
            return is_named_so and not (excluded and settings.matches(excluded, path))

        links: list[str] = []
        closed: list[str] = []
        files = list(scan(folder, exclude, links, closed))
        self.entries |= dict.fromkeys(FileToCheck(path, folder) for path in files if is_candidate(path))
        self._files += files
        self._links += links
        inside = os.path.join(os.path.realpath(folder), "")
        self.passed_over += [Skipped(each, "the folder cannot be read") for each in closed]
        self.passed_over += [
            Skipped(link, "a symbolic link is not followed; give its path to check it")
            for link in links
            if (is_candidate(link) or os.path.isdir(link)) and not os.path.realpath(link).startswith(inside)
        ]

    def keep_users_of(self, changed: Iterable[str]) -> set[str]:
        """Drop the files that cannot lead to a changed one, and return all that counts as changed."""
        from cfgx.checks.changed import affected, possible_users

        touched = affected(changed, self._files, self._links)
        here = os.getcwd()
        paths = {entry: os.path.normpath(os.path.join(here, entry.path)) for entry in self.entries}
        kept = touched | possible_users(touched, paths.values(), self._files + self._links)
        self.entries = dict.fromkeys(entry for entry, path in paths.items() if path in kept)
        self.passed_over = [each for each in self.passed_over if os.path.abspath(each.path) in touched]
        return touched
