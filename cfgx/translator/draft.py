"""The Plan under construction. A reader records settings here, and says which keys they feed."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from cfgx.base.findings import CfgxError, Finding, Severity
from cfgx.base.values import Position, Unknown
from cfgx.models.architecture import Architecture
from cfgx.schemas.key_types import PlanKey
from cfgx.schemas.plan import KEYS, Origin, Plan
from cfgx.schemas.plan_keys import WORLD_SIZE_INPUT
from cfgx.translator.dialects import DIALECTS
from cfgx.translator.reading import Role, Setting


class Draft:
    """The Plan while a reader fills it, with the settings and findings that it records on the way.

    Values given on the command line are in place from the start, and win over what is put later.
    """

    def __init__(self, dialect: str, given: Mapping[str, str], world_size: int | None) -> None:
        self.dialect = dialect
        self.releases: dict[str, str | None] = {}
        """The release of each distribution that the job runs on, where it is pinned or inferred."""
        self.plan = Plan.empty()
        self.architecture = Architecture()
        """What the job's flags and its config.json say of the model. The Plan's keys win over it."""
        self.origins: dict[PlanKey, Origin] = {}
        self.settings: dict[str, Setting] = {}
        self.findings: list[Finding] = []
        self._reported: set[Finding] = set()
        self.consistent = True
        for key in KEYS:
            if key in given:
                self._give(key, _parse_given(given[key]), f"--set {key}")
        if world_size is not None:
            self._give("parallel.world", world_size, WORLD_SIZE_INPUT)

    @property
    def release(self) -> str | None:
        """The release of the dialect's own framework."""
        return self.releases.get(DIALECTS[self.dialect].distribution)

    @release.setter
    def release(self, release: str | None) -> None:
        self.releases[DIALECTS[self.dialect].distribution] = release

    def state(
        self, name: str, value: Any, position: Position | None, *, schema: str = "", schema_key: str = ""
    ) -> Setting:
        """Record what the source says. Unless it is used or marked, its schema decides its fate."""
        setting = Setting(name, value, position, schema or self.dialect, schema_key or name, stated=True)
        self.settings[name] = setting
        return setting

    def default(self, name: str, value: Any, note: str = "", *, overrules: bool = False) -> Setting:
        """Record what the source leaves to its framework, or with `overrules` what holds in spite of it."""
        spelling, name = name, f"{name} (default)" if overrules else name
        if name not in self.settings:
            setting = self.settings[name] = Setting(name, value, None, self.dialect, name, stated=False)
            setting.spelling, setting.note = spelling, note
        return self.settings[name]

    def mark(self, setting: Setting, role: Role, note: str = "", *, topic: str = "") -> None:
        """Say what a setting does that the Plan has no key for; `inert` where the source ignores it."""
        setting.role, setting.note, setting.topic = role, note, topic

    def take(self, key: PlanKey, setting: Setting) -> Any:
        """Put a setting's value at `key` as it is."""
        return self.put(key, setting.value, setting)

    def put(self, key: PlanKey, value: Any, *settings: Setting, how: str = "") -> Any:
        """Set `key` from `settings`, and return what it now holds. `how` explains a derived value."""
        main = next((setting for setting in settings if setting.stated), settings[0] if settings else None)
        current = self.origins.get(key)
        if current is not None and current.kind == "given":
            self._overrule(key, value, settings, current)
            return self.plan.get(key)
        self.link(key, *settings)
        if not isinstance(value, Unknown):
            value = self._store(key, value, main)
        if isinstance(value, Unknown):
            self.plan.set(key, None)
            position = value.position or (main.position if main else None)
            name = main.name if main else None
            self.origins[key] = Origin("unknown", name, position, value.reason, value.inputs or (key,))
        elif value is None:
            self.origins.pop(key, None)
        else:
            self.origins[key] = self._origin(main, how)
        return self.get(key)

    def link(self, key: PlanKey, *settings: Setting) -> None:
        """Let `settings` share the fate of `key` without deciding its value."""
        for setting in settings:
            if key not in setting.keys:
                setting.keys.append(key)

    def has(self, key: PlanKey) -> bool:
        return key in self.origins

    def get(self, key: PlanKey) -> Any:
        """The value at `key`: an Unknown where it is unknown, None where nothing was put."""
        origin = self.origins.get(key)
        if origin is not None and origin.kind == "unknown":
            return Unknown(origin.detail, origin.position, origin.inputs)
        return self.plan.get(key)

    def report(
        self,
        severity: Severity,
        code: str,
        message: str,
        position: Position | None = None,
        hint: str = "",
        *,
        about: tuple[str, ...] = (),
    ) -> None:
        finding = Finding(code, severity, message, position, hint, about)
        if finding not in self._reported:
            self._reported.add(finding)
            self.findings.append(finding)

    def depart(
        self, name: str, value: Any, position: Position | None, code: str, note: str, hint: str
    ) -> None:
        """Warn of something that a script does to its training, and that the Plan does not describe."""
        self.mark(self.state(name, value, position), "training", note)
        self.report("warning", code, note, position, hint, about=(name,))

    def assume(
        self,
        message: str,
        position: Position | None = None,
        hint: str = "",
        *,
        about: tuple[PlanKey, ...] = (),
    ) -> None:
        """Print an assumption that affects training. `about` are the keys that rest on it."""
        self.report("info", "assumed", message, position, hint, about=about)

    def _origin(self, main: Setting | None, how: str) -> Origin:
        if main is None:
            return Origin("derived" if how else "default", detail=how)
        if how:
            return Origin("derived", main.name, main.position, how)
        if main.stated:
            return Origin("stated", main.name, main.position)
        release = f"{self.dialect} {self.release}" if self.release else self.dialect
        return Origin("default", main.name, detail=main.note or release)

    def _store(self, key: PlanKey, value: Any, main: Setting | None) -> Any:
        try:
            self.plan.set(key, value)
        except ValidationError as error:
            position = main.position if main else None
            reason = f"{main.name if main else key} sets {key} = {value!r:.60}: {_complaint(error)}"
            hint = f"Correct it, or give --set {key}=VALUE."
            self.report(
                "warning", "invalid-value", reason, position, hint, about=(main.name if main else key,)
            )
            return Unknown(reason, position)
        return value

    def _give(self, key: PlanKey, value: object, option: str) -> None:
        try:
            self.plan.set(key, value)
        except ValidationError as error:
            message = f"{option} cannot be {value!r:.60}: {_complaint(error)}"
            raise CfgxError("invalid-option", message, hint="Give a different value.") from error
        self.origins[key] = Origin("given", option)

    def _overrule(self, key: PlanKey, value: Any, settings: tuple[Setting, ...], given: Origin) -> None:
        self.link(key, *settings)
        if not isinstance(value, Unknown) and value is not None and value != self.plan.get(key):
            self.origins[key] = given._replace(detail=f"replaces the job's own {value}")
            for setting in settings:
                setting.note = f"{given.setting} makes {key} {self.plan.get(key)}"


def _parse_given(text: str) -> object:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return text
    return text if value is None else value


def _complaint(error: ValidationError) -> str:
    return error.errors()[0]["msg"].replace("Input should", "it should")
