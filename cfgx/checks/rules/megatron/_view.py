"""A Megatron job as its rules see it: known values only, and how sure a refusal is."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cached_property, wraps
from typing import TYPE_CHECKING, Any

from cfgx.base.findings import Severity
from cfgx.base.values import Position, Unknown
from cfgx.checks.rule import Example, Problem, Rule, job_rule
from cfgx.checks.trials import divisors, multiples, working
from cfgx.editing.changes import SettingChange
from cfgx.frameworks import megatron
from cfgx.frameworks.megatron import MegatronBehaviour, releases_with
from cfgx.schemas.key_types import PlanKey
from cfgx.schemas.keys import schema
from cfgx.translator.megatron.job import MegatronJob

if TYPE_CHECKING:
    from cfgx.checks.subjects import Subject

TP = "--tensor-model-parallel-size"
PP = "--pipeline-model-parallel-size"
CP = "--context-parallel-size"
EP = "--expert-model-parallel-size"
_PLAN_KEYS: dict[str, PlanKey] = {TP: "parallel.tensor", PP: "parallel.pipeline"}
# With these, part of the job is in another file.
_ELSEWHERE = ("--use-checkpoint-args", "--heterogeneous-layers-config-path", "--retro-project-dir")


class Undecided(Exception):
    """A rule asked for a value that is not known, so it has nothing to say."""


class MegatronView:
    """What a Megatron rule is given. Asking it for a value that is not known ends the rule."""

    def __init__(self, subject: Subject) -> None:
        self.subject = subject
        self.job = subject.reading.as_job(MegatronJob)
        self.args, self.line, self.program = self.job.arguments, self.job.command_line, self.job.program
        self.release = self.args.release
        self.title = "Megatron-DeepSpeed" if self.args.is_mds else f"Megatron {self.release}"
        self._values: dict[str, Any] = {}

    def __getitem__(self, name: str) -> Any:
        """What Megatron goes on with, after its own overrides. For a switch: whether it is in effect."""
        if name not in self._values:
            self._values[name] = self._effective(name)
        if isinstance(self._values[name], Unknown):
            raise Undecided
        return self._values[name]

    def _effective(self, name: str) -> Any:
        if name in _PLAN_KEYS and not self.args.flag("--encoder-pipeline-model-parallel-size"):
            return self.planned(_PLAN_KEYS[name])
        if name == "--recompute-granularity" and self["--recompute-activations"]:
            return "selective"
        if name == "--position-embedding-type" and self["--use-rotary-position-embeddings"]:
            return "rope"
        if self.args.flag("--use-checkpoint-args") and schema("megatron")[name].topic in ("model", "moe"):
            raise Undecided
        value = self.args.value(name)
        if name == "--sequence-parallel" and value is not False:
            return self[TP] > 1 and value
        if name == "--num-experts" and isinstance(value, list | tuple):
            return max(value) if max(value) > 1 else None
        return value

    def as_stated(self, name: str) -> Any:
        """The value before Megatron's own overrides."""
        value = self.args.value(name)
        if isinstance(value, Unknown):
            raise Undecided
        return value

    def count(self, name: str) -> int:
        """A size to calculate with."""
        value = self[name]
        if not isinstance(value, int) or value < 1:
            raise Undecided
        return value

    def planned(self, key: PlanKey) -> Any:
        value = self.subject.plan.get(key)
        if value is None:
            raise Undecided
        return value

    def stated(self, *names: str) -> bool:
        return any(map(self.args.flag, names))

    def spelled(self, name: str) -> str:
        flag = self.args.flag(name)
        return flag.name if flag else name

    def said(self, name: str) -> str:
        """The flag as the user spelled it, with its value."""
        if name == "--recompute-granularity" and self["--recompute-activations"]:
            return "--recompute-activations"
        if name == "--position-embedding-type" and self["--use-rotary-position-embeddings"]:
            return "--use-rotary-position-embeddings"
        value = self[name]
        if isinstance(value, bool):
            return self.spelled(name)
        texts = [f"{v:g}" if isinstance(v, float) else str(v) for v in as_list(value)]
        return f"{self.spelled(name)} {' '.join(texts):.60}{'' if self.stated(name) else ' (the default)'}"

    def at(self, *names: str) -> Position:
        flags = (flag for flag in map(self.args.flag, names) if flag)
        launch = self.line.launch
        return next(
            (f.position for f in flags), launch.position if launch else Position(self.subject.reading.path)
        )

    def does(self, behaviour: MegatronBehaviour) -> bool:
        """Whether the job's release has this behaviour."""
        return behaviour.holds_in(self.release)

    @cached_property
    def possible_releases(self) -> frozenset[str]:
        """The pinned release, or else all in which the job's flags work."""
        from cfgx.translator.megatron.release import releases_for

        if self.args.pinned or self.args.flag("--deepspeed"):
            return frozenset({self.release})
        return releases_for(self.args.flags) | {self.release}

    @cached_property
    def is_open(self) -> bool:
        """Whether flags that are not seen may reach Megatron, and add to or override the others."""
        if self.args.has_unknown_words or self.stated(*_ELSEWHERE) or self.job.has_yaml:
            return True
        return self.line.launch is None and self.subject.job.kind == "shell"

    @property
    def has_own_parser(self) -> bool:
        """Whether the job is plainly a fork's, which keeps or brings back whatever spelling it likes."""
        return not self.args.pinned and any(flag.key is None for flag in self.args.flags)

    @property
    def trains(self) -> bool:
        """Whether Megatron's own loop builds an optimizer and a schedule from the flags."""
        if self.job.front_end is not None:
            return True
        named = not self.program.name or re.search(r"train|finetune|sft", self.program.name) is not None
        return named and not self.stated("--epochs", "--ckpt-convert-format") and not self["--skip-train"]

    def certainty(self, when: MegatronBehaviour = megatron.ALWAYS) -> Severity:
        """An error only where no release that the job may be for, no fork and no unseen flag can save it."""
        everywhere = self.possible_releases.issubset(releases_with(when))
        return "error" if everywhere and not self.args.is_fork and not self.is_open else "warning"

    def refuse(
        self,
        message: str,
        hint: str,
        *names: str,
        when: MegatronBehaviour = megatron.ALWAYS,
        fix: tuple[SettingChange, ...] = (),
    ) -> Iterator[Problem]:
        """What the releases with `when` refuse, at the first of `names` that is stated."""
        if self.does(when):
            about = tuple(map(self.spelled, names))
            yield Problem(message, self.at(*names), hint, fix, self.certainty(when), about)

    def dividing(self, name: str, total: int) -> str:
        """The nearest values of a flag that divide `total`, and with which the job passes."""
        return working(self.subject, self.spelled(name), self.count(name), divisors(total))

    def multiple(self, name: str, unit: int, less: int = 0) -> str:
        """The same, of values that are a multiple of `unit` once `less` is added."""
        value = self.count(name)
        return working(self.subject, self.spelled(name), value, multiples(value, unit, less))

    def warn(self, message: str, hint: str, *names: str, fix: tuple[SettingChange, ...] = ()) -> Problem:
        return Problem(message, self.at(*names), hint, fix, "warning")


def megatron_rule(
    severity: Severity, example: Example, *, in_front_ends: bool = False, **options: Any
) -> Callable[[Callable[[MegatronView], Iterable[Problem]]], Rule]:
    """A `job_rule` that is given a MegatronView, and that ends at the first value that is not known.

    A front end does not use Megatron's parser or its validation, so only a rule `in_front_ends` runs on it.
    """

    def decorate(check: Callable[[MegatronView], Iterable[Problem]]) -> Rule:
        @wraps(check)
        def on_subject(subject: Subject) -> Iterator[Problem]:
            if subject.reading.dialect_job.front_end is not None and not in_front_ends:
                return
            with suppress(Undecided):
                yield from check(subject.shared(MegatronView))

        return job_rule(severity, example, **options)(on_subject)

    return decorate


def as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]
