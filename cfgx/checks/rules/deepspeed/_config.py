"""A job's DeepSpeed config as DeepSpeed itself takes it. What cannot be known is None."""

import json
from collections.abc import Callable, Iterable
from functools import cached_property, wraps
from typing import TYPE_CHECKING, Any, NamedTuple

from cfgx.base.findings import Severity
from cfgx.base.values import Position, Table, Unknown
from cfgx.checks.rule import Problem
from cfgx.checks.subjects import Subject
from cfgx.editing.changes import Replace, SettingChange
from cfgx.frameworks.behaviour import Behaviour
from cfgx.frameworks.deepspeed import OFFLOAD_NEEDS_DEVICE
from cfgx.schemas import releases
from cfgx.schemas.keys import Key, schema
from cfgx.translator.deepspeed.job import DeepSpeedJob
from cfgx.translator.ds_config.hosting import HostsDeepSpeed
from cfgx.translator.ds_config.meaning import (
    ACCUMULATION,
    AUTO,
    CLIPPING,
    DEEPSPEED,
    MICRO,
    OFFLOAD,
    OPTIMIZER_OFFLOAD,
    STAGE,
    TOTAL,
    ZERO,
    as_number,
    default_of,
    enabled_precision,
    is_shadowed,
    is_validated,
    stage_of_switch,
    switch_of,
)

if TYPE_CHECKING:
    from cfgx.translator.deepspeed.script import DeepSpeedScript
    from cfgx.translator.ds_config.config import DeepSpeedConfig

CLIENT_ARGUMENTS = {"optimizer": "optimizer", "scheduler": "lr_scheduler"}
# Whatever fills "auto" also adds these where they are absent.
_CALLERS_OWN = (TOTAL, MICRO, ACCUMULATION, CLIPPING, "fp16.enabled", "bf16.enabled")
_READERS = ("deepspeed.", "json.", "print", "pprint.", "logging.", "wandb.")
_UNKNOWN = Unknown("the config does not show it")


class ConfigEntry(NamedTuple):
    """A section or a leaf that the config states."""

    path: str
    name: str
    """As it is written."""
    value: Any
    position: Position | None
    key: Key | None

    @property
    def is_auto(self) -> bool:
        return isinstance(self.value, str) and self.value == AUTO

    @property
    def shown(self) -> str:
        return f"{json.dumps(self.value, default=lambda _: '?', skipkeys=True):.60}"

    def unquoted(self, value: bool | float) -> tuple[SettingChange, ...]:
        """The fix that puts `value` in place of the text that spells it."""
        if self.position is None:
            return ()
        start = f'"{self.name.rpartition(".")[2]}": '
        literal = repr(value) if self.position.path.endswith(".py") else json.dumps(value)
        return (Replace(self.position, start + self.shown, start + literal),)


class DeepSpeedView:
    """What is certain of a config, given who else may fill or change it before DeepSpeed reads it."""

    def __init__(self, subject: Subject) -> None:
        self.subject = subject
        config = config_of(subject)
        assert config is not None
        self.config = config
        self.script = script_of(subject)
        self.is_guest = subject.reading.dialect != DEEPSPEED
        """Whether another framework hands the config to DeepSpeed."""
        pin = self.config.pinned
        self.pinned = pin is not None
        self.release = self.config.release
        self.name = f"DeepSpeed {pin}" if pin else "DeepSpeed"
        self.error_if_pinned: Severity = "error" if self.pinned else "warning"
        self.entries: dict[str, ConfigEntry] = {}
        self._open: set[str] = set()
        self._walk(self.config.table, "", "")

    def _walk(self, table: Table, written: str, canonical: str) -> None:
        keys = schema(DEEPSPEED)
        for name, value in table.items():
            if not isinstance(name, str):
                self._open.add(canonical.removesuffix("."))
                continue
            if is_shadowed(canonical + name, table):
                continue
            is_argument = canonical.endswith(".params.")
            key = None if is_argument or "." in name else keys.get(canonical + name)
            path = key.name if key else canonical + name
            if path in self.config.used:
                leaf = self.config.leaves.get(path)
                value = leaf.value if leaf else _UNKNOWN
            self.entries[path] = ConfigEntry(path, written + name, value, table.where(name), key)
            if isinstance(value, Unknown):
                self._open.add(path)
            elif isinstance(value, Table) and key is not None:
                self._walk(value, f"{written}{name}.", f"{path}.")

    def holds(self, behaviour: Behaviour) -> bool:
        return behaviour.holds_in(self.release)

    def since(self, release: str) -> bool:
        """For a release that the key table gives."""
        return releases.at_least(DEEPSPEED, self.release, release)

    @cached_property
    def is_untouched(self) -> bool:
        """Whether the script in sight hands DeepSpeed this very config."""
        if self.script is None or self.script.call is None or self.script.call.spread:
            return False
        passed = self.script.config()
        by_keyword = any(
            self.script.call.kwargs.get(name) is not None for name in ("config", "config_params")
        )
        if isinstance(passed, Table) and passed.position == self.config.table.position:
            return bool(passed) and not self._is_handed_out(passed)
        return not by_keyword

    def _is_handed_out(self, table: Table) -> bool:
        """Whether a function that was not followed gets the dict, and so may change it."""
        calls = self.script.run.calls if self.script else []
        return any(
            isinstance(value, Table) and value.position == table.position
            for call in calls
            if not call.name.startswith(_READERS)
            for value in (*call.args, *call.kwargs.values())
        )

    @cached_property
    def is_whole(self) -> bool:
        """Whether nothing is added to it. A config alone counts once its release and ranks are named."""
        job = self.subject.job
        alone = job.kind == "json" and not self.is_guest and self.pinned and job.world_size is not None
        needs_filling = any(
            entry.is_auto and not self.is_strict(path) for path, entry in self.entries.items()
        )
        return self.is_untouched or (alone and not needs_filling and not self._is_filled)

    @cached_property
    def _is_filled(self) -> bool:
        filled = (*_CALLERS_OWN, "optimizer.params.lr")
        autos = any(path in self.entries and self.entries[path].is_auto for path in filled)
        return not self.is_untouched and autos

    def is_strict(self, path: str) -> bool:
        return is_validated(path, self.release)

    def is_open(self, path: str) -> bool:
        """Whether something unreadable may supply the key."""
        return any(not at or path == at or path.startswith(f"{at}.") for at in self._open)

    def lacks(self, path: str) -> bool:
        return path not in self.entries and not self.is_open(path)

    def value(self, path: str) -> Any:
        """The stated value or the default; an Unknown where neither is certain."""
        entry = self.entries.get(path)
        if entry is not None and not entry.is_auto:
            return entry.value
        if entry is not None and not (self.is_strict(path) and (self.is_whole or self.is_untouched)):
            return _UNKNOWN
        if self.is_open(path) or (path in _CALLERS_OWN and self._is_filled):
            return _UNKNOWN
        return default_of(path, self.release, self.entries)

    def on(self, path: str) -> bool | None:
        value = self.value(path)
        return None if isinstance(value, Unknown) else switch_of(path, value, self.release)

    def number(self, path: str) -> float | None:
        value = self.value(path)
        return as_number(value) if self.is_strict(path) or not isinstance(value, str) else None

    def text(self, path: str) -> str | None:
        value = self.value(path)
        return value if isinstance(value, str) else None

    def under(self, section: str) -> dict[str, ConfigEntry]:
        """The section's own keys, by their last names."""
        parts = ((path.rpartition("."), entry) for path, entry in self.entries.items())
        return {name: entry for (owner, _, name), entry in parts if owner == section}

    def where(self, *paths: str) -> Position | None:
        stated = (self.entries[path].position for path in paths if path in self.entries)
        return next(stated, self.config.table.position)

    def spelled(self, path: str) -> str:
        return self.entries[path].name if path in self.entries else path

    @cached_property
    def stage(self) -> int | None:
        whole = self.value(ZERO)
        stage = stage_of_switch(whole) if isinstance(whole, bool) else self.number(STAGE)
        return int(stage) if stage is not None and stage in (0, 1, 2, 3) else None

    @cached_property
    def dtype(self) -> str | None:
        """The model's."""
        switches = {name: self.on(f"{name}.enabled") for name in ("fp16", "bf16")}
        dtype = enabled_precision({name: _UNKNOWN if on is None else on for name, on in switches.items()})
        return None if isinstance(dtype, Unknown) else dtype

    @cached_property
    def offload(self) -> str | None:
        """The device of the optimizer's state: none, cpu or nvme."""
        section, deciding = self.entries.get(OFFLOAD), OPTIMIZER_OFFLOAD.deciding_key(self.entries)
        if section is not None and section.is_auto:
            return None
        if deciding == OPTIMIZER_OFFLOAD.old_switch:
            return {True: "cpu", False: "none", None: None}[self.on(deciding)]
        if self.lacks(deciding):
            return "none" if section is None or self.holds(OFFLOAD_NEEDS_DEVICE) else None
        device = self.text(deciding)
        return device if device in ("none", "cpu", "nvme") else None

    def client(self, section: str) -> Any:
        """What the script passes in place of the `optimizer` or `scheduler` section."""
        return self.script.argument(CLIENT_ARGUMENTS[section]) if self.script else None

    def built(self, section: str) -> str | None:
        """The type of the `optimizer` or `scheduler` section, unless something takes its place."""
        leaf = self.config.leaves.get(f"{section}.type")
        return None if leaf is None or leaf.role == "inert" else self.text(f"{section}.type")

    @property
    def section_severity(self) -> Severity:
        """For a fault that every release refuses, in a section that an unseen script may leave unbuilt."""
        return "error" if self.pinned or self.is_untouched else "warning"


def config_of(subject: Subject) -> "DeepSpeedConfig | None":
    """The job's DeepSpeed config, whichever dialect hands it to the engine."""
    job = subject.reading.dialect_job
    return job.deepspeed_config if isinstance(job, HostsDeepSpeed) else None


def script_of(subject: Subject) -> "DeepSpeedScript | None":
    """The train script, where the job calls `deepspeed.initialize` itself."""
    job = subject.reading.dialect_job
    return job.script if isinstance(job, DeepSpeedJob) else None


def on_config(check: Callable[[DeepSpeedView], Iterable[Problem]]) -> Callable[[Subject], Iterable[Problem]]:
    """For a rule on the config, which has nothing to say where there is none in sight."""

    @wraps(check)
    def run(subject: Subject) -> Iterable[Problem]:
        return check(subject.shared(DeepSpeedView)) if config_of(subject) else ()

    return run


def on_script(
    check: "Callable[[DeepSpeedView, DeepSpeedScript], Iterable[Problem]]",
) -> Callable[[Subject], Iterable[Problem]]:
    """For a rule on a config together with the script that passes it to `deepspeed.initialize`."""

    @wraps(check)
    def run(view: DeepSpeedView) -> Iterable[Problem]:
        return check(view, view.script) if view.script else ()

    return on_config(run)


def is_mentioned(subject: Subject, *words: str) -> bool:
    """Whether the job's Python holds one of the words, in code that was followed or not."""
    files = subject.job.files
    sources = (files.read(path) for path in sorted(files.opened) if path.endswith(".py"))
    return any(word in source.text for source in sources if source for word in words)
