"""What a rule is.

A rule is the function `check` in a file under `rules/`. The file's name is its code, with hyphens for
underscores. Its docstring is its page: one line that says what is wrong, then why, and what to do.
"""

import sys
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from cfgx.base.findings import Severity
from cfgx.base.values import Position
from cfgx.editing.changes import SettingChange
from cfgx.frameworks.behaviour import Behaviour

if TYPE_CHECKING:
    from cfgx.checks.subjects import Subject, Text


class Problem(NamedTuple):
    """What a rule yields. The runner makes a Finding of it, under the rule's code."""

    message: str
    """Names the settings as the user spelled them."""
    position: Position | None
    hint: str
    """The next step."""
    fix: tuple[SettingChange, ...] = ()
    """Only where the author can have meant nothing else."""
    severity: Severity | None = None
    """In place of the rule's own, where this case is less certain."""
    about: tuple[str, ...] = ()
    """The settings that it explains, as the job spells them. A general warning on one of them is dropped."""


class Example(NamedTuple):
    """A small job that breaks the rule, and the same job mended. The tests run both."""

    name: str
    bad: str
    good: str
    dialect: str | None = None
    """As for `--from`, with a release where one matters."""
    world_size: int | None = None
    beside: Mapping[str, str] = {}
    """Other files of the job."""
    options: Mapping[str, str] = {}
    """`gpu`, `host_memory` or `parameters`, as on the command line."""


class Rule(NamedTuple):
    """A check with its code, its example and the jobs that it runs on."""

    code: str
    folder: str
    severity: Severity
    example: Example
    check: Callable[[Any], Iterable[Problem]]
    settings: tuple[str, ...]
    when: Behaviour | None
    """The releases that it runs on; None for all."""
    fixable: bool
    syntax: Literal["python", "shell"] | None
    """Set for a rule on single files; None for a rule on whole jobs."""
    words: tuple[str, ...]

    @property
    def since(self) -> str | None:
        return self.when.since if self.when else None

    @property
    def until(self) -> str | None:
        return self.when.until if self.when else None

    def runs_on(self, release: str | None) -> bool:
        return self.when is None or self.when.holds_in(release)

    @property
    def documentation(self) -> str:
        return (sys.modules[self.check.__module__].__doc__ or "").strip()

    @property
    def summary(self) -> str:
        return self.documentation.partition("\n")[0]


def job_rule(
    severity: Severity,
    example: Example,
    *,
    settings: tuple[str, ...] = (),
    when: Behaviour | None = None,
    fixable: bool = False,
) -> "Callable[[Callable[[Subject], Iterable[Problem]]], Rule]":
    """A rule on a whole job. With `when`, it runs only on the releases that have that behaviour.

    `settings` are the keys of the dialect's table that it is about; the reference links them to the rule.
    """
    return lambda check: Rule(
        *_named(check),
        severity,
        example,
        check,
        settings,
        when,
        fixable,
        None,
        (),
    )


def file_rule(
    severity: Severity,
    example: Example,
    *,
    syntax: Literal["python", "shell"],
    words: tuple[str, ...],
    settings: tuple[str, ...] = (),
    when: Behaviour | None = None,
    fixable: bool = False,
) -> "Callable[[Callable[[Text], Iterable[Problem]]], Rule]":
    """A rule on each file of that syntax that holds one of `words`, whether or not it is part of a job."""
    return lambda check: Rule(
        *_named(check),
        severity,
        example,
        check,
        settings,
        when,
        fixable,
        syntax,
        words,
    )


def _named(check: Callable[..., object]) -> tuple[str, str]:
    *_, folder, name = check.__module__.split(".")
    return name.replace("_", "-"), folder
