"""Editing a job until it reads as a wanted Plan, and showing that nothing but the layout has changed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

from cfgx.checks.running import check_job
from cfgx.editing.changes import CannotEdit, Remove, Set
from cfgx.editing.editor import Editor
from cfgx.editing.literals import number, same
from cfgx.rescaling.settings import behind
from cfgx.rescaling.spelling import SPELLED, changes_for
from cfgx.schemas.plan import KEYS, Plan
from cfgx.schemas.plan_keys import weight
from cfgx.translator.comparison import Difference, compare, compare_unmodelled
from cfgx.translator.reading import Reading

PADDED = "model.vocab"
_MAX_REPAIRS = 12


class Prover:
    """Holds every edited job against the original."""

    def __init__(self, original: Editor) -> None:
        self.original = original
        self._errors = Counter(
            finding.code for finding, *_ in check_job(original.reading) if finding.severity == "error"
        )
        self._stuck: dict[str, CannotEdit] = {}

    def reach(self, editor: Editor, basis: Reading, plan: Plan) -> Editor:
        """Edit the job, which read as `basis` when it was last whole, until it reads as `plan`."""
        changes = list(changes_for(basis, plan))
        given = editor.request["given"]
        moved = {
            key: str(plan.get(key))
            for key in SPELLED
            if key in given and plan.get(key) != basis.plan.get(key)
        }
        editor = editor.having(given=given | moved) if moved else editor
        editor = editor.expecting(changes)
        for change in changes * 2:  # Twice, in case one edit undoes another.
            editor = self._apply(editor, change)
        editor = self._repaired(editor)
        for key in SPELLED:
            if plan.get(key) not in (None, found := editor.reading.plan.get(key)):
                raise CannotEdit(f"no setting of the job makes {key} {plan.get(key)} instead of {found}")
        return self.proved(editor)

    def proved(self, editor: Editor) -> Editor:
        for difference in self.differences(editor.reading):
            detail = difference.note or f"{difference.left} would become {difference.right}"
            raise CannotEdit(f"{difference.key} would change: {detail}")
        errors = [finding for finding, *_ in check_job(editor.reading) if finding.severity == "error"]
        fresh = Counter(finding.code for finding in errors) - self._errors
        for finding in errors:
            if finding.code in fresh or (
                not editor.reading.consistent and finding.code.endswith("divisible")
            ):
                raise CannotEdit(finding.message)
        if not editor.reading.consistent:
            raise CannotEdit("the batch or the layout would not divide")
        return editor

    def differences(self, reading: Reading) -> list[Difference]:
        before = self.original.reading
        is_resplit = before.plan.parallel.tensor != reading.plan.parallel.tensor
        # What the original leaves unknown for want of a world size is known once one is given.
        return [
            found
            for found in compare(before, reading) + compare_unmodelled(before, reading)
            if found.weight not in ("layout", "rounding")
            and not (found.key == PADDED and is_resplit)
            and (found.certain or (before.plan.parallel.world and before.consistent))
        ]

    def _apply(self, editor: Editor, change: Set | Remove) -> Editor:
        """A search that has failed is long, and would fail again for another value."""
        stated = editor.stated.get(change.setting)
        if change.setting in self._stuck and not (
            isinstance(change, Set) and stated and same(stated.value, change.value)
        ):
            raise self._stuck[change.setting]
        try:
            return editor.apply(change)
        except CannotEdit as error:
            self._stuck[change.setting] = error
            raise

    def _repaired(self, editor: Editor) -> Editor:
        """Put back what the job computes from its rank count or its accumulation."""
        tried: set[str] = set()
        for _ in range(_MAX_REPAIRS):
            repair = next((each for each in self._repairs(editor) if repr(each) not in tried), None)
            if repair is None:
                break
            tried.add(repr(repair))
            with suppress(CannotEdit):
                editor = editor.apply(repair)
        return editor

    def _repairs(self, editor: Editor) -> Iterator[Set]:
        before, after = self.original.reading.plan, editor.reading.plan
        differing = {found.key for found in self.differences(editor.reading)}
        keys = [k for k in KEYS if k in differing or (k.startswith("schedule.") and "schedule" in differing)]
        keys = [key for key in keys if weight(key) != "layout" and before.get(key) != after.get(key)]
        for name, was in self.original.stated.items():
            now = editor.stated.get(name)
            if now and not same(now.value, was.value) and (name in differing or set(keys) & set(was.keys)):
                yield Set(name, was.value)
        # A loop that counts micro-batches has to count more, or fewer, of them.
        for key in keys:
            old, new = number(before.get(key)), number(after.get(key))
            for setting in (
                behind(editor.reading, key) if old and new and not key.startswith("batch.") else ()
            ):
                if (
                    isinstance(setting.value, int)
                    and old
                    and new
                    and (setting.value * old / new).is_integer()
                ):
                    yield Set(setting.name, round(setting.value * old / new))
