"""The words that Megatron's parser would see, from whichever kind of file holds them."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from cfgx.base.findings import CfgxError
from cfgx.base.patterns import lazy_pattern
from cfgx.base.values import Position, Unknown
from cfgx.job.job import Job
from cfgx.syntax.shell import Word
from cfgx.translator.assumptions import keys_suggested_by
from cfgx.translator.draft import Draft
from cfgx.translator.megatron import likeness

if TYPE_CHECKING:
    from cfgx.job.launch import Launch

_TRAINS = lazy_pattern(r"--(?:lr|epochs|train[-_](?:iters|samples)|yaml-cfg)(?:=|$)")


class CommandLine(NamedTuple):
    """The words after the training program, with the launch that they belong to where there is one."""

    words: list[Word]
    environment: Mapping[str, Word] = {}
    launch: Launch | None = None


def find_command_line(job: Job, draft: Draft) -> CommandLine:
    if job.form and job.form.logged:
        from cfgx.translator.megatron.logged import logged_words

        return CommandLine(logged_words(job, draft, job.form.logged))
    if job.kind == "yaml":
        from cfgx.translator.megatron.yaml_flags import read_yaml

        return read_yaml(job, draft, job.source)
    if job.kind == "flags":
        from cfgx.syntax.shell import bare_words

        variables = re.findall(r"\$\{?(\w+)", job.source.text)
        job.used.update(name for name in variables if name in job.given)
        return CommandLine(bare_words(job.source, job.files, job.given))
    if job.kind == "shell" and (line := _from_script(job, draft)):
        return line
    raise CfgxError(
        "no-job-found",
        f"this {job.kind} file starts no Megatron job",
        Position(job.source.path),
        "Give the launch script, a text of flags, or a YAML file of flags.",
    )


def _from_script(job: Job, draft: Draft) -> CommandLine | None:
    launches = [launch for launch in job.launches if likeness(launch.arguments)]
    if not launches and (line := _without_launcher(job, draft)):
        return line
    launches = launches or job.launches
    if not launches:
        return None
    training = [launch for launch in launches if any(_TRAINS.match(word.prefix) for word in launch.arguments)]
    launch = job.choose(training or launches)
    return CommandLine(launch.arguments, launch.environment, launch)


def _without_launcher(job: Job, draft: Draft) -> CommandLine | None:
    """Flags that go to a wrapper of the site's own, or that a fragment leaves in a variable."""
    for command in job.shell.commands:
        if likeness(command.words) and command.words[0].shown not in ("echo", "printf"):
            message = f"cfgx assumes that {command.words[0].shown} passes its flags to Megatron unchanged"
            draft.assume(message, command.position, about=keys_suggested_by(command.words[0].shown))
            first = next(i for i, word in enumerate(command.words) if word.prefix.startswith("--"))
            return CommandLine(command.words[first:], command.environment)
    held = {name: _split(word) for name, word in job.shell.variables.items()}
    candidates = [name for name, words in held.items() if likeness(words)]
    if not candidates:
        return None
    name = max(candidates, key=lambda name: len(held[name]))
    message = f"no launch command that uses ${name} was found, so the job is read from that variable alone"
    draft.assume(message, job.shell.variables[name].position, about=keys_suggested_by(name))
    return CommandLine(held[name])


def _split(word: Word) -> list[Word]:
    pieces: list[list[str | Unknown]] = [[]]
    for part in word.parts:
        if isinstance(part, Unknown):
            pieces[-1].append(part)
            continue
        first, *rest = re.split(r"\s+", part)
        pieces[-1] += [first] if first else []
        pieces += [[text] if text else [] for text in rest]
    return [word._replace(parts=tuple(parts)) for parts in pieces if parts]
