"""What every front end has, whichever reader it stands over: arguments of its own, and refusals."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from cfgx.base.findings import Severity
from cfgx.base.values import Position, Unknown
from cfgx.schemas.front_ends import FrontEndTable, front_end_table

if TYPE_CHECKING:
    from cfgx.job.job import Job
    from cfgx.job.launch import Launch
    from cfgx.translator.draft import Draft
    from cfgx.translator.reading import Role, Setting


class Refusal(NamedTuple):
    """A reason for which the front end stops at start-up."""

    message: str
    position: Position | None
    hint: str
    severity: Severity = "error"
    """A warning where another release, or something that is not in the job, may allow it."""
    about: tuple[str, ...] = ()


class FrontEnd:
    """One job's front end. A subclass states only what differs from the program under it."""

    name: ClassVar[str]
    title: ClassVar[str]
    """As its makers write it."""
    renames: ClassVar[Mapping[str, str]] = {}
    """Its name for an argument, and the name that the program under it has."""
    shadowed: tuple[str, ...] = ()
    """Arguments of its own that have a name of the program under it, and do not reach it as they are."""
    roles: ClassVar[Sequence[tuple[str, Role, str]]] = ()
    """A pattern for the whole name of its own arguments, their role and their topic. The first match holds.

    An argument that none matches is taken to affect training.
    """

    def __init__(self, job: Job, draft: Draft, launch: Launch | None) -> None:
        self.job, self.draft, self.launch = job, draft, launch
        self.own: dict[str, Setting] = {}
        """Its own arguments that the job states, by name."""

    @property
    def table(self) -> FrontEndTable:
        return front_end_table(self.name)

    @property
    def is_users_script(self) -> bool:
        """Whether a train script of the user's calls it, which a converted Trainer job can start again."""
        return False

    @property
    def command(self) -> str:
        """Which of the table's `commands` holds."""
        return self.launch.script.shown if self.launch else ""

    @cached_property
    def defaults(self) -> dict[str, Any]:
        return self.table.defaults | self.table.commands.get(self.command, {})

    def setting(self, name: str) -> Setting:
        """One of its own arguments, stated or not."""
        if name in self.own:
            return self.own[name]
        return self.draft.default(name, self.default(name), f"{self.title}'s default")

    def default(self, name: str) -> Any:
        return self.defaults.get(name)

    def value(self, name: str) -> Any:
        return self.own[name].value if name in self.own else self.default(name)

    def is_on(self, name: str) -> bool:
        """Whether the argument is known to be set, and not false, zero or empty."""
        value = self.value(name)
        return not isinstance(value, Unknown) and bool(value)

    def variable(self, name: str) -> str | Unknown | None:
        """A variable of the launch's environment."""
        word = self.launch.environment.get(name) if self.launch else None
        if word is None:
            return None
        return word.value if word.condition is None else word.condition

    def state(self, name: str, spelling: str, value: Any, position: Position | None) -> Setting:
        """Record one of its own arguments, with the role that it has unless a Plan key is put from it."""
        draft = self.draft
        setting = self.own[name] = draft.state(spelling, typed(value, self.defaults.get(name)), position)
        role, topic = self.role_of(name)
        if name not in self.defaults:
            setting.is_own = True
            draft.mark(setting, "unknown", f"not an argument of {self.title} {self.table.release}")
            self.report_unknown(name, setting)
        elif role != "outside" and setting.value == self.defaults[name]:
            draft.mark(setting, "default", "it has the default value", topic=topic)
        else:
            draft.mark(setting, role, topic=topic)
        return setting

    @classmethod
    def role_of(cls, name: str) -> tuple[Role, str]:
        found = ((role, topic) for pattern, role, topic in cls.roles if re.fullmatch(pattern, name))
        return next(found, ("training", ""))

    def known_names(self) -> list[str]:
        return [*self.defaults, *self.renames]

    def report_unknown(self, name: str, setting: Setting) -> None:
        from difflib import get_close_matches

        close = get_close_matches(name, self.known_names(), n=1, cutoff=0.85)
        message = f"{setting.name} is not an argument of {self.title} {self.table.release}"
        hint = f"Did you mean {close[0]}?" if close else "Remove it, unless your release or fork has it."
        self.draft.report(
            "warning", "unknown-setting", message, setting.position, hint, about=(setting.name,)
        )

    def use(self, name: str) -> Setting:
        """An argument from which a Plan key is put, so that it shares that key's fate."""
        setting = self.setting(name)
        setting.role, setting.note = None, "" if setting.stated else setting.note
        return setting

    def ignore(self, note: str, pattern: str) -> None:
        """Mark the stated arguments whose whole name matches as having no effect in this job."""
        for name, setting in self.own.items():
            if re.fullmatch(pattern, name) and not setting.keys and setting.role != "unknown":
                self.draft.mark(setting, "inert", note)

    def put_lora(self, rank: str, targets: str, every_linear: Sequence[str] = ("all-linear",)) -> None:
        """Put LoRA's rank and target modules from these arguments. `every_linear` are its words for all."""
        self.draft.take("objective.lora_rank", self.use(rank))
        names = self.value(targets)
        if isinstance(names, str):
            names = names.replace(",", " ").split()
        if isinstance(names, list):
            names = tuple(sorted({"all-linear" if name in every_linear else str(name) for name in names}))
        self.draft.put("objective.lora_targets", names, self.use(targets))

    def mark_masked_prompts(self, setting: Setting) -> None:
        """Say that `setting` chooses supervised fine-tuning, whose loss leaves the prompts out."""
        note = "only the responses are scored, and the output's batches do not mask the prompts"
        self.draft.mark(setting, "training", note, topic="loss")

    def refusals(self) -> Iterator[Refusal]:
        """What it would stop at. It is asked once the job is read, and must not change the draft."""
        return iter(())


def typed(value: Any, default: Any) -> Any:
    """Text from a command line, as a switch or a number unless the argument is known to take text."""
    if not isinstance(value, str) or isinstance(default, str):
        return value
    text = value.lower()
    is_switch = isinstance(default, bool)
    if text == "true" or (is_switch and text in ("yes", "t", "y", "1")):
        return True
    if text == "false" or (is_switch and text in ("no", "f", "n", "0")):
        return False
    if re.fullmatch(r"[-+]?\d{1,18}", text):
        return int(text)
    return float(text) if re.fullmatch(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d{1,2})?", text) else value
