"""A config's table as one setting for each leaf, under the schema's own names."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from cfgx.base.values import Position, Table, Unknown
from cfgx.schemas import releases
from cfgx.schemas.keys import Key, schema
from cfgx.translator.draft import Draft
from cfgx.translator.ds_config.meaning import AUTO, DEEPSPEED, default_of, is_shadowed
from cfgx.translator.ds_config.spelling import meant_by
from cfgx.translator.reading import Setting
from cfgx.translator.strays import StraySetting

_OWN_AUTO = ("data_types.keep_in_fp32_modules", "pipeline.stages", "zero_optimization.zenflow.")
_COMMENTS = ("_", "#", "//")
_PARAMETERS = ("optimizer.params", "scheduler.params")


class ConfigLeaves:
    """The settings of a config, by their dotted paths.

    `"auto"` is unknown, and a `--set` of a leaf's dotted name fills or replaces it.
    """

    def __init__(self, draft: Draft, table: Table, given: Mapping[str, str], release: str | None) -> None:
        self.draft, self.table, self.given = draft, table, given
        self.pinned = release
        self.leaves: dict[str, Setting] = {}
        self.autos: set[str] = set()
        self.used: set[str] = set()
        self.overruled: set[str] = set()
        """Stated leaves in whose place the default holds."""
        self.parameters: dict[str, Table] = {}
        self.open: dict[str, Unknown] = {}
        """The sections that may have further keys, each with a final dot. The whole config is ""."""
        self._walk(table, "", "")
        self.release = release or self._release_of_spellings()

    def setting(self, path: str) -> Setting:
        """The leaf at `path`, or its default."""
        if path in self.leaves:
            return self.leaves[path]
        default = default_of(path, self.release, self.leaves)
        if path not in self.overruled:
            default = next((why for section, why in self.open.items() if path.startswith(section)), default)
        note = f"deepspeed {self.release or releases.latest(DEEPSPEED)}"
        setting = self.draft.default(path, default, note, overrules=path in self.overruled)
        setting.schema, setting.schema_key = DEEPSPEED, path
        return setting

    def value(self, path: str) -> Any:
        return self.setting(path).value

    def under(self, prefix: str) -> dict[str, Setting]:
        return {p: leaf for p, leaf in self.leaves.items() if p == prefix or p.startswith(f"{prefix}.")}

    def mark_inert(self, prefix: str, note: str) -> None:
        """Mark what nothing has used of the leaf or section at `prefix`."""
        for path in _PARAMETERS:
            if path.startswith(prefix) and path in self.parameters:
                table = self.parameters.pop(path)
                for name, value in table.items():
                    self._state(f"{path}.{name}", f"{path}.{name}", value, table.where(name))
        for leaf in self.under(prefix).values():
            if not leaf.keys and leaf.role is None:
                self.draft.mark(leaf, "inert", note)

    def _walk(self, table: Table, written: str, canonical: str) -> None:
        for name, value in table.items():
            position = table.where(name)
            if not isinstance(name, str):
                message = "the config also takes keys from something that cannot be read"
                reason = value.reason if isinstance(value, Unknown) else message
                self.open[canonical] = Unknown(reason, position)
                spread = self.draft.state(f"{written}**", None, position)
                self.draft.mark(spread, "unknown", message)
                hint = "Write those keys directly in the config."
                self.draft.report("warning", "unknown-setting", message, position, hint, about=(spread.name,))
                continue
            key = schema(DEEPSPEED).get(canonical + name)
            path = key.name if key else canonical + name
            if path in _PARAMETERS and isinstance(value, Table):
                self.parameters[path] = self._filled(path, value)
            elif (
                key is not None and isinstance(value, Table) and value and schema(DEEPSPEED).child_names(path)
            ):
                if is_shadowed(canonical + name, table):
                    self.draft.mark(self.draft.state(name, value, position), "inert", "bf16 overrides it")
                else:
                    self._walk(value, f"{written}{name}.", f"{path}.")
            else:
                leaf = self._state(written + name, path, self._fill(path, value, position), position)
                if isinstance(value, Table) and not value and key is not None:
                    self.draft.mark(leaf, "inert", "an empty section")
                elif key is None:
                    self._stray(leaf, path)

    def _state(self, name: str, path: str, value: Any, position: Position | None) -> Setting:
        self.leaves[path] = self.draft.state(name, value, position, schema=DEEPSPEED, schema_key=path)
        return self.leaves[path]

    def _filled(self, path: str, table: Table) -> Table:
        filled = Table(table.position)
        for name, value in table.items():
            if not isinstance(name, str):
                reason = f"{path} also takes keys from something that cannot be read"
                self.open[f"{path}."] = Unknown(reason, table.where(name))
                continue
            filled.put(name, self._fill(f"{path}.{name}", value, table.where(name)), table.where(name))
        return filled

    def _fill(self, path: str, value: Any, position: Position | None) -> Any:
        if path in self.given:
            self.used.add(path)
            try:
                return json.loads(self.given[path])
            except (ValueError, RecursionError):
                return self.given[path]
        if isinstance(value, str) and value == AUTO and not path.startswith(_OWN_AUTO):
            self.autos.add(path)
            return Unknown(
                f'{path} is "auto", which only a caller such as the Hugging Face Trainer fills', position
            )
        return value

    def _stray(self, leaf: Setting, path: str) -> None:
        table = schema(DEEPSPEED)
        section = table.enclosing(path)
        if section is not None and "free-form" in section.marks:
            leaf.schema_key = section.name
            return
        strict = section is not None and "strict" in section.at(self.pinned).marks
        refused = strict and path not in self.autos  # a strict section drops whatever is "auto" unread
        # Every section once ignored such keys, so only a pinned release makes one an error.
        if not refused:
            outcome = "ignores it"
        elif self.pinned:
            outcome = "refuses it"
        else:
            outcome = "now rejects it, and ignored it in earlier releases"
        self.draft.mark(leaf, "unknown", f"not a key of DeepSpeed, which {outcome}")
        if not refused and path.rpartition(".")[2].startswith(_COMMENTS):
            return
        meant, is_sure = meant_by(path, leaf.value, self.table)
        leaf.stray = StraySetting(meant, is_sure, refused)
        message = f"{leaf.name} is not a key of DeepSpeed, which {outcome}"
        if meant:
            message += f"; the nearest key is {meant}"
        hint = "Remove it." if refused else "If your own code reads it, port that by hand."
        self.draft.report(
            "error" if refused and self.pinned else "warning",
            "unknown-setting",
            message,
            leaf.position,
            f"Did you mean {meant}?" if meant else hint,
            about=(leaf.name,),
        )

    def _release_of_spellings(self) -> str | None:
        """The last release that accepts the config, where the latest refuses it."""
        table = schema(DEEPSPEED)
        names = [name for path in self.leaves for name in (path, path.partition(".")[0])]
        kind = self.leaves.get("optimizer.type")
        names += [f"optimizer.params.{kind.value}"] if kind and isinstance(kind.value, str) else []
        gone = [key for name in names if (key := table.get(name)) and key.until and self._is_refused(key)]
        if not gone:
            return None
        oldest = min(gone, key=lambda key: releases.order(DEEPSPEED, key.until or ""))
        position = next((leaf.position for leaf in self.under(oldest.name).values()), self.table.position)
        message = (
            f"read as deepspeed {oldest.until}, the last release with "
            f"{oldest.name.removeprefix('optimizer.params.')}"
        )
        self.draft.report(
            "info", "release", message, position, "To use another release, give --from deepspeed@RELEASE."
        )
        return oldest.until

    def _is_refused(self, key: Key) -> bool:
        section = schema(DEEPSPEED).enclosing(key.name)
        return (
            "refused" in key.marks
            or key.name.startswith("optimizer.params.")
            or (section is not None and "strict" in section.marks)
        )
