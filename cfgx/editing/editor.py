"""Carries out changes one by one. An edit is kept only if the job, read again, shows that it did its work."""

from __future__ import annotations

import os
from collections.abc import Callable, Hashable, Iterable, Mapping
from copy import copy
from itertools import islice
from typing import Any

from cfgx.base.edits import OverlapError, splice_files
from cfgx.base.findings import CfgxError
from cfgx.editing.changes import CannotEdit, Remove, Rename, Set
from cfgx.editing.literals import number, same
from cfgx.editing.places import Places
from cfgx.editing.stated import StatedValue, flattened, is_under, stated, unqualified
from cfgx.editing.texts import Texts
from cfgx.editing.tracing import Proposal
from cfgx.translator.read import read_job
from cfgx.translator.reading import Reading

MAX_TRIALS = 32
_MAX_READINGS = 100
BROKEN_TEXT = frozenset(
    {
        "json-duplicate-key", "json-limit", "json-syntax", "json-template", "json-unknown-keys",
        "json-word-as-string", "python-argument-choice", "python-limit", "python-not-followed",
        "python-stops", "python-syntax", "shell-arithmetic", "shell-limit", "shell-syntax", "stray-word",
    }
)  # fmt: skip
"""The codes of the findings that show, where one is new, that an edit has broken the text."""
_ABSENT = StatedValue("<absent>", None)


class Editor:
    """A job with some edits made. Each method returns another Editor, and leaves this one as it is.

    With `is_relayout`, what comes from `--set` may change too, and so may what the job computes from an
    edited value: the caller has to set that right afterwards.
    """

    def __init__(self, reading: Reading, *, is_relayout: bool = False) -> None:
        self.is_relayout = is_relayout
        self.changed: dict[str, str] = {}
        self.request = reading.job.request
        self._files, self._path = reading.job.files, reading.path
        self._spellings: dict[str, str] = {}
        self._readings: dict[Hashable, tuple[Reading, dict[str, StatedValue]]] = {}
        self.memo: dict[Hashable, Any] = {}
        """For what callers work out from the files. Every Editor that is made from this one shares it."""
        self._read()
        self._original = self.stated
        self._wanted: dict[str, Any] = {}

    def _read(self) -> None:
        key = frozenset(self.changed.items()), repr(self.request)
        if key not in self._readings:
            if len(self._readings) == _MAX_READINGS:
                self._readings.clear()
            reading = read_job(self._path, self._files.replaced(self.changed), **self.request)
            self._readings[key] = reading, stated(reading)
        self.reading, self.stated = self._readings[key]
        # Earlier readings count too: once an edit has set a default, only they have its name.
        self._spellings = self._spellings | {each.name: each.spelling for each in self.reading.settings}
        self._texts: Texts | None = None

    @property
    def texts(self) -> Texts:
        self._texts = self._texts or Texts(self.reading)
        return self._texts

    def places(self, name: str) -> Places:
        return Places(self.texts, self.stated, name)

    def having(self, texts: Mapping[str, str] = {}, **request: Any) -> Editor:
        """The job with these texts, read with these options. Raises CfgxError if it no longer reads."""
        editor = copy(self)
        editor.changed = self.changed | {os.path.normpath(path): text for path, text in texts.items()}
        editor.request = self.request | request
        editor._read()
        return editor

    def afresh(self) -> Editor:
        """The same job, with what it states now as what is to be kept."""
        editor = copy(self)
        editor._original, editor._wanted = self.stated, {}
        return editor

    def expecting(self, changes: Iterable[object]) -> Editor:
        """One edit may do the work of several changes, if it is known that they are to come."""
        editor = copy(self)
        editor._wanted = self._wanted | {c.setting: c.value for c in changes if isinstance(c, Set)}
        return editor

    def first(
        self, proposals: Iterable[Proposal], accepts: Callable[[Editor, Proposal], bool]
    ) -> Editor | None:
        tried: set[object] = set()
        for proposal in islice(proposals, 20 * MAX_TRIALS):
            identity = (*proposal.edits, proposal.given)
            if identity in tried or (not self.is_relayout if proposal.given else not proposal.edits):
                continue
            tried.add(identity)
            given = {**self.request["given"], **dict(filter(None, [proposal.given]))}
            try:
                editor = self.having(splice_files(self.texts.text, proposal.edits), given=given)
            except (CfgxError, OverlapError):
                continue
            if accepts(editor, proposal) and not editor._complaints() - self._complaints():
                return editor
            if len(tried) == MAX_TRIALS:
                break
        return None

    def apply(self, change: Set | Remove | Rename) -> Editor:
        if isinstance(change, Set):
            return self.set(change.setting, change.value)
        return self.remove(change.setting) if isinstance(change, Remove) else self.rename(*change)

    def set(self, name: str, value: Any) -> Editor:
        name = self._spellings.get(name, name)
        wanted = dict(flattened(name, value))

        def holds(editor: Editor) -> bool:
            # A YAML file states a flag without its dashes.
            found = (editor.stated.get(key) or editor.stated.get(key.lstrip("-"), _ABSENT) for key in wanted)
            return all(map(same, (each.value for each in found), wanted.values()))

        is_switch = name.startswith("-") and self.stated.get(name, StatedValue(True, None)).value is True
        if holds(self):
            return self.expecting([Set(name, value)])
        if value is False and is_switch and name not in self.stated and "_" not in name:
            return self
        found = self.first(
            self.places(name).setting(value),
            lambda editor, proposal: holds(editor) and not self._disturbs(editor, proposal, name),
        )
        if found is None and value is False and is_switch:
            return self.remove(name)
        return self._found(found, f"give {name} the value {value}").expecting([Set(name, value)])

    def remove(self, name: str) -> Editor:
        if not self._under(name):
            return self
        found = self.first(
            self.places(name).removing(),
            lambda editor, proposal: not editor._under(name) and not self._disturbs(editor, proposal, name),
        )
        return self._found(found, f"remove {name}")

    def rename(self, name: str, to: str) -> Editor:
        values, places = self._under(name), self.places(name)
        if not values:
            raise CannotEdit(f"the job does not set {name}")
        if self._under(to) and not is_under(name, to):
            raise CannotEdit(f"the job already sets {to}")

        def accepts(editor: Editor, proposal: Proposal) -> bool:
            moved = editor._under(to)
            kept = all(key in moved and same(moved[key], item) for key, item in values.items())
            gone = is_under(to, name) or not editor._under(name)
            return kept and gone and not self._disturbs(editor, proposal, name, to)

        found = self.first(places.respelling(to), accepts)
        for written in places.written() if found is None else ():
            without = self.remove(name)
            found = without.first(without.places(to).adding(written), accepts)
        return self._found(found, f"turn {name} into {to}")

    def _under(self, section: str) -> dict[str, Any]:
        return {name[len(section) :]: s.value for name, s in self.stated.items() if is_under(name, section)}

    def _found(self, editor: Editor | None, what: str) -> Editor:
        if editor is None:
            raise CannotEdit(f"no edit was found that would {what} and change nothing else")
        return editor

    def _complaints(self) -> frozenset[str]:
        return BROKEN_TEXT.intersection(finding.code for finding in self.reading.findings)

    def _disturbs(self, editor: Editor, proposal: Proposal, *names: str) -> bool:
        """Whether anything but `names` has changed that should not."""
        old, new = self.stated.get(names[0], _ABSENT), editor.stated.get(names[0], _ABSENT)
        for name in self.stated.keys() | editor.stated.keys():
            before, after = self.stated.get(name, _ABSENT), editor.stated.get(name, _ABSENT)
            related = any(is_under(unqualified(name), unqualified(n)) or is_under(n, name) for n in names)
            if (
                related
                or (before is _ABSENT and name == names[0].lstrip("-"))
                or same(before.value, after.value)
            ):
                continue
            goal = self._wanted.get(name, self._original.get(name, _ABSENT).value)
            if same(after.value, goal) or (self.is_relayout and not same(before.value, goal)):
                continue
            if not self._may_follow(old, new, before, after, proposal):
                return True
        return False

    def _may_follow(
        self, old: StatedValue, new: StatedValue, before: StatedValue, after: StatedValue, proposal: Proposal
    ) -> bool:
        """Whether one setting may go from `before` to `after` as another goes from `old` to `new`."""
        position = before.position or after.position
        if "argument" in (before.role, after.role) and self.texts.paths("python"):
            return True  # The train script was read, so what the flag does shows in other settings.
        if position and position.path.endswith(".py"):
            if "argument" in (old.role, new.role):
                return True
            if _ABSENT in (before, after):  # Readers name some settings for what the code does.
                return "training" not in (before.role, after.role) and _ABSENT in (old, new)
        if _ABSENT in (before, after):  # A conflict between two settings is recorded as a third.
            return after is _ABSENT and before.role == "training" and isinstance(before.value, list)
        if same(before.value, old.value) and same(after.value, new.value):
            if old.role == "argument":
                return True
            if before.keys and old.keys:
                return not set(before.keys).isdisjoint(old.keys)
            return not before.keys and before.role not in ("training", "model", "data")
        is_label = isinstance(after.value, str) and number(after.value) is None and not after.keys
        is_shape = not before.keys and isinstance(before.value, list)
        return is_label or before.role == "inert" or (self.is_relayout and (proposal.is_source or is_shape))
