"""A Booster script as the rules see it."""

from __future__ import annotations

import ast
from typing import Any

from cfgx.base.findings import Severity
from cfgx.base.values import Position, Unknown
from cfgx.checks.rule import Problem
from cfgx.checks.subjects import Subject
from cfgx.editing.changes import SettingChange
from cfgx.frameworks import colossalai
from cfgx.frameworks.behaviour import Behaviour
from cfgx.schemas.keys import schema
from cfgx.syntax.python.tracing import guards_beyond, leaves
from cfgx.syntax.python.values import Call, Item, is_starred, same, settle
from cfgx.translator.colossalai.job import BoosterJob
from cfgx.translator.colossalai.layout import LOW_LEVEL, MOE
from cfgx.translator.colossalai.sites import Site, is_plugin, library_calls
from cfgx.translator.pytorch.arguments import bind


class PluginCall:
    """The call of a plugin, or of another callable of the key table."""

    def __init__(self, call: Call, release: str | None) -> None:
        self.call, self.name, self.release = call, call.method, release
        self.stated = bind(call, colossalai.NAME, self.name, release)
        self.is_open = bool(call.spread) or any(map(is_starred, call.args))

    def __getitem__(self, name: str) -> Any:
        """What is passed, or else the default. Unknown where the release has no such argument."""
        key = schema(colossalai.NAME).get(f"{self.name}.{name}")
        if key is None or not key.exists_in(self.release):
            return Unknown("this release has no such argument")
        if name in self.stated:
            return settle(self.stated[name])
        hidden = self.is_open or "required" in key.at(self.release).marks
        return Unknown("it was not found") if hidden else key.default_in(self.release)

    def count(self, name: str) -> int:
        """A positive whole number, else 0."""
        value = self[name]
        return value if isinstance(value, int) and 0 < value < 2**31 else 0

    def is_none_of(self, name: str, *choices: Any) -> bool:
        return not isinstance(self[name], Unknown) and self[name] not in choices

    def is_on(self, name: str) -> bool:
        return self.is_none_of(name, False, None)

    def is_literal(self, name: str) -> bool:
        """Whether the call spells the value out, so that it is the same in every use of the script."""
        node = self.call.node
        keywords = node.keywords if isinstance(node, ast.Call) else []
        return any(each.arg == name and isinstance(each.value, ast.Constant) for each in keywords)

    def said(self, name: str) -> str:
        return f"{name}={self[name]!r:.40}"

    def settings(self, *names: str) -> tuple[str, ...]:
        """These arguments under the names that the reader records them by."""
        return tuple(f"{self.name}.{name}" for name in names)

    def where(self, *names: str) -> Position | None:
        return next((self.stated.where(name) for name in names if name in self.stated), self.call.position)

    @property
    def stage(self) -> Any:
        """The ZeRO stage that takes effect."""
        stage = self["stage" if self.name == LOW_LEVEL else "zero_stage"]
        if self.name != MOE or not colossalai.MOE_LOWERS_ZERO_STAGE.holds_in(self.release):
            return stage
        overlap = self["overlap_communication"]
        if isinstance(overlap, Unknown):
            return overlap
        return 1 if overlap or stage == 2 else stage


class BoosterScript:
    """Answers the rules' questions about a script's plugins, calls and loop."""

    def __init__(self, subject: Subject) -> None:
        self.subject = subject
        job = subject.reading.as_job(BoosterJob)
        self.run, self.calls, self.update = job.run, job.calls, job.update
        self.site = job.site or Site(None, [], [])
        self.loader_batch, self._on_defaults = job.loader_batch, job.on_defaults
        calls = {id(each.plugin): each.plugin for each in self.site.candidates if is_plugin(each.plugin)}
        self._plugins = [PluginCall(call, subject.release) for call in calls.values()]

    def plugins(self, *names: str) -> list[PluginCall]:
        """Those that may reach the Booster."""
        return [plugin for plugin in self._plugins if not names or plugin.name in names]

    def chosen(self, *names: str) -> list[PluginCall]:
        """The plugin, where there is no choice."""
        return self.plugins(*names) if len(self.site.candidates) == 1 else []

    def has(self, behaviour: Behaviour) -> bool:
        """Whether the job's release behaves so."""
        return behaviour.holds_in(self.subject.release)

    def library(self, *names: str) -> list[PluginCall]:
        calls = library_calls(self.run, *names) if self.run else []
        return [PluginCall(call, self.subject.release) for call in calls]

    def on_booster(self, method: str) -> list[Call]:
        boosters = [each.booster for each in self.site.candidates if each.booster]
        return [call for call in self.calls if call.method == method and call.owner in boosters]

    def is_boosted(self, value: Any, index: int) -> bool:
        """Whether `value` is surely that result of `boost`."""
        results, sides = [Item(call, index) for call in self.site.boosts], leaves(value)
        return bool(sides) and all(any(same(side, result) for result in results) for side in sides)

    def is_sure(self, call: Call) -> bool:
        """Whether it runs whenever the training does."""
        return not guards_beyond(call, [self.site.call or call])

    def mentions(self, word: str) -> bool:
        files = self.subject.job.files
        sources = map(files.read, sorted(files.opened))
        return any(word in source.text for source in sources if source)

    @property
    def trains(self) -> bool:
        """Whether an optimizer reaches the plugin, or may out of sight."""
        return not self.site.boosts or any(
            call.argument(1, "optimizer") is not None for call in self.site.boosts
        )

    @property
    def passes(self) -> int:
        """Backward passes for each step; 0 where that is not known."""
        count = self.update.count if self.update else None
        return count if isinstance(count, int) else 0

    def refusal(
        self,
        message: str,
        position: Position | None,
        hint: str,
        *fix: SettingChange,
        always: bool = True,
        about: tuple[str, ...] = (),
    ) -> Problem:
        """An error, where the job is sure to get there. `always` is false if some release accepts it."""
        severity: Severity = "error" if always else self.subject.error_if_pinned
        if len(self.site.candidates) > 1:
            return Problem(f"if that plugin is chosen, {message}", position, hint, (), "warning", about)
        if self._on_defaults:
            return Problem(
                f"with the script's default arguments, {message}", position, hint, (), "warning", about
            )
        return Problem(message, position, hint, fix, severity, about)


def script_of(subject: Subject) -> BoosterScript:
    return subject.shared(BoosterScript)
