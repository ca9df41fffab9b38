"""Runs the rules on one job or one file."""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from cfgx.base.files import Files
from cfgx.base.findings import CfgxError, Finding
from cfgx.base.values import Position
from cfgx.checks.guessed_ranks import softened
from cfgx.checks.notices import NOTICES
from cfgx.checks.registry import COMMON, file_rules_in, rules_in
from cfgx.checks.rule import Problem, Rule
from cfgx.checks.subjects import Subject, Text
from cfgx.editing.changes import SettingChange
from cfgx.job.job import SHELL_SUFFIXES, kind_of
from cfgx.job.pins import find_pin
from cfgx.memory.hardware import Hardware
from cfgx.translator.dialects import DIALECTS, parse_dialect
from cfgx.translator.reading import Reading

NO_HARDWARE = Hardware()
_GENERAL = ("unknown-setting", "invalid-value", "ignored-setting")


class Found(NamedTuple):
    """A finding, with the changes that would fix it."""

    finding: Finding
    fix: tuple[SettingChange, ...] = ()
    reading: Reading | None = None
    """The job that the fix applies to."""


Earlier = dict[tuple[object, ...], list[Found]]
"""What the file rules found in files that several jobs import."""


def run_rules(
    readings: Sequence[Reading],
    files: Files,
    hardware: Hardware = NO_HARDWARE,
    *,
    entry: str | None = None,
    dialect: str | None = None,
    root: str | None = None,
    earlier: Earlier | None = None,
    skipped: Collection[str] = (),
) -> list[Found]:
    """What the rules find in the jobs of one file, and in the files that those read.

    `entry` is that file, which gets the file rules even if it holds no job. `dialect` is what `--from`
    gave, and `root` a folder above whose pinned releases hold. The `skipped` files get no file rule.
    """
    found = [
        each._replace(finding=softened(each.finding, reading))
        for reading in readings
        for each in check_job(reading, hardware)
        if each.finding.code != "several-launches" or len(readings) == 1
    ]
    if any(reading.job.form for reading in readings):
        found = [each._replace(fix=()) for each in found]  # The editor knows no manifest and no log.
    paths = {path for reading in readings for path in reading.job.files.opened}
    if entry is not None:
        paths.add(entry)
    found += _check_sources(sorted(paths.difference(skipped)), files, dialect, readings, root, earlier)
    return _without_vaguer(found)


def _without_vaguer(found: list[Found]) -> list[Found]:
    """Drop a general warning on a setting where another rule says what exactly comes of it."""
    explained = {
        (finding.position, _leaf(name))
        for finding, *_ in found
        if finding.code not in _GENERAL and finding.code not in NOTICES
        for name in finding.about
    }

    def is_explained(vague: Finding) -> bool:
        return any((vague.position, _leaf(name)) in explained for name in vague.about)

    return [each for each in found if each.finding.code not in _GENERAL or not is_explained(each.finding)]


def _leaf(name: str) -> str:
    return name.rpartition(".")[2]


def check_job(reading: Reading, hardware: Hardware = NO_HARDWARE, *, is_trial: bool = False) -> list[Found]:
    """The reader's findings and the job rules'. A rule speaks for the reader's findings of its own code."""
    subject = Subject(reading, hardware, is_trial=is_trial)
    rules = [(rule, reading.release) for rule in rules_in(COMMON)]
    for name, release in {**reading.dialect_job.embedded, reading.dialect: reading.release}.items():
        rules += [(rule, release) for rule in rules_in(DIALECTS[name].folder)]
    codes = {rule.code for rule, _ in rules}
    found = [Found(finding) for finding in reading.findings if finding.code not in codes]
    for rule, release in rules:
        if rule.syntax is None and rule.runs_on(release):
            found += _as_found(rule, rule.check(subject), reading.path, reading)
    return list({each.finding: each for each in found}.values())


def _check_sources(
    paths: Iterable[str],
    files: Files,
    dialect: str | None,
    readings: Sequence[Reading],
    root: str | None,
    earlier: Earlier | None,
) -> list[Found]:
    """The file rules of the jobs' frameworks, and of each framework that a file names."""
    earlier = {} if earlier is None else earlier
    known = {DIALECTS[reading.dialect].distribution: reading.job.release for reading in readings}
    if dialect is not None and (named := parse_dialect(dialect))[1]:
        known[named[0].distribution] = named[1]
    found: list[Found] = []
    for path in paths:
        try:
            source = files.read(path)
        except CfgxError:
            continue
        if source is not None and (path.endswith((".py", *SHELL_SUFFIXES)) or _is_entry(path, readings)):
            key = (source.path, root, *known.items())
            if key not in earlier:
                earlier[key] = list(_check_text(Text(source, files), known, root))
            found += earlier[key]
    return found


def _is_entry(path: str, readings: Sequence[Reading]) -> bool:
    return any(
        os.path.normpath(reading.path) == os.path.normpath(path) and not reading.job.form
        for reading in readings
    )


def _check_text(text: Text, known: Mapping[str, str | None], root: str | None) -> Iterator[Found]:
    source, syntax = text.source, kind_of(text.source).replace("flags", "shell")
    for dialect in (None, *DIALECTS.values()):
        if (
            dialect
            and dialect.distribution not in known
            and dialect.name.partition("-")[0] not in source.text
        ):
            continue
        rules = [
            rule
            for rule in file_rules_in(dialect.folder if dialect else COMMON)
            if rule.syntax == syntax and any(word in source.text for word in rule.words)
        ]
        text.release = _pin(text, dialect.distribution, known, root) if dialect and rules else None
        for rule in rules:
            if rule.runs_on(text.release):
                yield from _as_found(rule, rule.check(text), source.path, None)


def _pin(text: Text, distribution: str, known: Mapping[str, str | None], root: str | None) -> str | None:
    if distribution in known:
        return known[distribution]
    pin = find_pin(text.files, os.path.dirname(text.source.path), distribution, root)
    return pin.release if pin else None


def _as_found(rule: Rule, problems: Iterable[Problem], path: str, reading: Reading | None) -> list[Found]:
    return [
        Found(
            Finding(
                rule.code,
                p.severity or rule.severity,
                p.message,
                p.position or Position(path),
                p.hint,
                p.about,
            ),
            p.fix,
            reading,
        )
        for p in problems
    ]
