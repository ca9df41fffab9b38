"""Runs the rules on one job or one file."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from cfgx.base.files import Files, Source
from cfgx.base.findings import Finding
from cfgx.base.values import Position
from cfgx.checks.registry import COMMON, rules_in
from cfgx.checks.rule import Problem, Rule
from cfgx.checks.subjects import Subject, Text
from cfgx.editing.changes import Change
from cfgx.job.job import kind_of
from cfgx.memory.hardware import Hardware
from cfgx.schemas import releases
from cfgx.translator.dialects import DIALECTS
from cfgx.translator.read import read_job
from cfgx.translator.reading import Reading

NO_HARDWARE = Hardware()


class Found(NamedTuple):
    finding: Finding
    fix: tuple[Change, ...] = ()
    reading: Reading | None = None
    """The job that the fix applies to."""


def check_whole(
    path: str,
    files: Files,
    dialect: str | None,
    world_size: int | None,
    given: Mapping[str, str],
    hardware: Hardware,
) -> list[Found]:
    reading = read_job(path, files, dialect=dialect, world_size=world_size, given=given)
    pins = {reading.dialect: reading.job.release}
    sources = [source for source in map(files.read, sorted(files.opened)) if source]
    return check_job(reading, hardware) + [f for source in sources for f in check_file(source, files, pins)]


def check_job(reading: Reading, hardware: Hardware = NO_HARDWARE) -> list[Found]:
    """The reader's findings and the job rules'. A rule speaks for the reader's findings of its own code."""
    subject = Subject(reading, hardware)
    rules = [*rules_in(COMMON), *rules_in(DIALECTS[reading.dialect].folder)]
    codes = {rule.code for rule in rules}
    found = [Found(finding) for finding in reading.findings if finding.code not in codes]
    for rule in rules:
        if rule.syntax is None and _applies(rule, reading.dialect, reading.release):
            found += _as_found(rule, rule.check(subject), reading.path, reading)
    return list({each.finding: each for each in found}.values())


def check_file(source: Source, files: Files, pins: Mapping[str, str | None]) -> list[Found]:
    """`pins` holds the dialects whose rules are to run, each with its pinned release or None."""
    text, syntax = Text(source, files), kind_of(source)
    found: list[Found] = []
    for dialect, release in {COMMON: None, **pins}.items():
        for rule in rules_in(DIALECTS[dialect].folder if dialect in DIALECTS else COMMON):
            wanted = rule.syntax == syntax and any(word in source.text for word in rule.words)
            if wanted and _applies(rule, dialect, release):
                text.release = release
                found += _as_found(rule, rule.check(text), source.path, None)
    return found


def _applies(rule: Rule, dialect: str, release: str | None) -> bool:
    if rule.since is not None and not releases.at_least(dialect, release, rule.since):
        return False
    if rule.until is None:
        return True
    return releases.order(dialect, release or releases.latest(dialect)) <= releases.order(dialect, rule.until)


def _as_found(rule: Rule, problems: Iterable[Problem], path: str, reading: Reading | None) -> list[Found]:
    return [
        Found(
            Finding(rule.code, p.severity or rule.severity, p.message, p.position or Position(path), p.hint),
            p.fix,
            reading,
        )
        for p in problems
    ]
