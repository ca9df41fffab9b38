"""What a rule is given: a whole job, or one file."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

from cfgx.base.files import Files, Source
from cfgx.base.findings import Severity
from cfgx.base.values import Position
from cfgx.checks.rule import Problem
from cfgx.memory.hardware import Hardware
from cfgx.schemas.key_types import PlanKey
from cfgx.translator.reading import Reading, Setting

if TYPE_CHECKING:
    import ast

T = TypeVar("T")


class Subject:
    """A whole job, as a rule on jobs is given it."""

    def __init__(self, reading: Reading, hardware: Hardware, *, is_trial: bool = False) -> None:
        self.reading = reading
        self.is_trial = is_trial
        """Whether the job is only checked to try a value for a hint, so that its own hints are not needed."""
        self.hardware = hardware
        self.plan = reading.plan
        self.job = reading.job
        self.release = reading.release
        self.pinned = reading.job.release is not None
        """Whether `--from` or a requirements file names the release; otherwise it is only inferred."""
        self._shared: dict[object, Any] = {}

    @property
    def error_if_pinned(self) -> Severity:
        """For what some other release accepts."""
        return "error" if self.pinned else "warning"

    @cached_property
    def settings(self) -> dict[str, Setting]:
        return {setting.name: setting for setting in self.reading.settings}

    def where(self, *keys: PlanKey) -> Position:
        """The line of the first of these Plan keys that has one."""
        origins = (self.reading.origins.get(key) for key in keys)
        return next((o.position for o in origins if o and o.position), Position(self.reading.path))

    def shared(self, compute: Callable[[Subject], T]) -> T:
        """`compute(self)`, worked out once for all the rules that ask."""
        if compute not in self._shared:
            self._shared[compute] = compute(self)
        result: T = self._shared[compute]
        return result

    def reported(self, code: str) -> Iterator[Problem]:
        """What the reader itself had to report under `code`. The rule's own problems take their place."""
        for found in self.reading.findings:
            if found.code == code:
                yield Problem(
                    found.message, found.position, found.hint, severity=found.severity, about=found.about
                )


class Text:
    """One file, as a rule on files is given it. `release` is the pin of the rule's framework, or None."""

    def __init__(self, source: Source, files: Files) -> None:
        self.source = source
        self.files = files
        self.release: str | None = None

    @property
    def error_if_pinned(self) -> Severity:
        return "warning" if self.release is None else "error"

    @cached_property
    def tree(self) -> ast.Module:
        """Empty where the file is not Python that this interpreter can parse."""
        from cfgx.syntax.python_parser import parse_file_or_empty

        return parse_file_or_empty(self.source)

    def at(self, line: int) -> Position:
        return Position(self.source.path, line)
