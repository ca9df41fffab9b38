"""Which of TRL's config classes and releases a job may run on, and the defaults that they agree on."""

from __future__ import annotations

import os
import re
from collections.abc import Collection
from typing import TYPE_CHECKING, Any, NamedTuple

from cfgx.base.values import Unknown
from cfgx.job.pins import find_pin
from cfgx.schemas.front_ends import FrontEndTable
from cfgx.translator.huggingface.arguments import key_of

if TYPE_CHECKING:
    from cfgx.job.job import Job

OLDEST_UNDATED = (0, 15)
"""A job that nothing dates is taken to run on this release or a later one."""


class Candidate(NamedTuple):
    """A config class in one release."""

    command: str
    release: tuple[int, ...]
    defaults: dict[str, Any]


def numbered(release: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", release)[:2]))


def stated_release(job: Job) -> str | None:
    """The release that the job pins, or that of TRL's own repository where the job is in it."""
    if pin := find_pin(job.files, job.folder, "trl"):
        return pin.release
    for depth in range(5):
        folder = os.path.normpath(os.path.join(job.folder, *[os.pardir] * depth))
        if job.files.is_file(os.path.join(folder, "trl", "trainer", "sft_config.py")):
            version = job.files.read(os.path.join(folder, "VERSION"))
            return version.text.strip() if version and re.match(r"\d+\.\d+", version.text) else None
    return None


def defaults_in(table: FrontEndTable, part: str, release: tuple[int, ...]) -> dict[str, Any]:
    """Those of a command, or under "" those of the model and the data."""
    found = dict(table.commands[part] if part else table.defaults)
    for name, changes in table.history.get(part, {}).items():
        held: list[Any] = next(
            (value for since, value in reversed(changes.items()) if numbered(since) <= release), []
        )
        found.pop(name, None)
        if held:
            found[name] = held[0]
    return found


def candidates(
    table: FrontEndTable,
    commands: Collection[str],
    release: str | None,
    names: Collection[str],
    *,
    common: bool,
) -> list[Candidate]:
    """Those that have most of the arguments `names`. With `common`, the model's and the data's count too."""
    sampled = [numbered(each) for each in table.choices["release"]]
    if release is not None:
        sampled = [max((each for each in sampled if each <= numbered(release)), default=sampled[0])]
    found = [
        Candidate(command, each, (defaults_in(table, "", each) if common else {}) | own)
        for command in commands
        for each in sampled
        if (own := defaults_in(table, command, each))
    ]
    own_names = {name for name in names if key_of(name) is None}
    most = max((len(own_names & each.defaults.keys()) for each in found), default=0)
    found = [each for each in found if len(own_names & each.defaults.keys()) == most]
    return [each for each in found if each.release >= OLDEST_UNDATED] or found


def agreed(found: list[Candidate]) -> dict[str, Any]:
    """Each default, or an Unknown where the candidates differ on it."""
    merged: dict[str, Any] = {}
    if len({each.command for each in found}) > 1:
        cause = "its trainers or releases, and the job does not say which it uses"
    else:
        cause = "its releases (pin trl in a requirements.txt beside the job)"
    for name in dict.fromkeys(name for each in found for name in each.defaults):
        key = key_of(name)
        values = [
            each.defaults.get(name, key and key.default) for each in found if key or name in each.defaults
        ]
        is_agreed = all(value == values[0] for value in values)
        merged[name] = (
            values[0] if is_agreed else Unknown(f"TRL's default for {name} differs between {cause}")
        )
    return merged
