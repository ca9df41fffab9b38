"""Editing a job until it reads as a wanted Plan, and showing that nothing but the layout has changed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from operator import attrgetter

from cfgx.base.findings import Finding
from cfgx.base.values import Position
from cfgx.checks.running import check_job
from cfgx.editing.changes import CannotEdit, Remove, Set
from cfgx.editing.editor import Editor
from cfgx.editing.literals import number, same
from cfgx.editing.spans import Span
from cfgx.editing.tracing import proposals
from cfgx.rescaling.followers import Follower, followers, pins, sounds_like_layout
from cfgx.rescaling.settings import behind
from cfgx.rescaling.shapes import shape_of
from cfgx.rescaling.spelling import SPELLED, changes_for
from cfgx.schemas.key_types import PlanKey
from cfgx.schemas.plan import KEYS, Plan
from cfgx.schemas.plan_keys import weight
from cfgx.translator.comparison import compare, compare_unmodelled
from cfgx.translator.difference import Difference
from cfgx.translator.reading import Reading

PADDED: PlanKey = "model.vocab"
_SCALED = ("dp_shard_size", "dp_replicate_size", "steps_per_generation")
"""Settings outside the Plan that a dialect spells anew for each layout."""
_MAX_REPAIRS = 12
_COPIES: dict[PlanKey, tuple[str, ...]] = {
    "parallel.data": ("dp_size", "data_parallel_size", "DP_SIZE"),
    "parallel.world": ("world_size", "num_gpus", "WORLD_SIZE"),
}


class Prover:
    """Holds every edited job against the original."""

    def __init__(self, original: Editor, intended: set[str] | None = None) -> None:
        self.original = original
        self.intended = set() if intended is None else intended
        """The settings that were changed on purpose."""
        self.kept: dict[str, Follower] = {}
        """The arguments that would have followed the layout, and were made to keep their values."""
        self._stuck: dict[str, CannotEdit] = {}

    @cached_property
    def _errors(self) -> Counter[str]:
        return Counter(
            found.code for found, *_ in check_job(self.original.reading) if found.severity == "error"
        )

    def reach(self, editor: Editor, basis: Reading, plan: Plan) -> Editor:
        """Edit the job, which read as `basis` when it was last whole, until it reads as `plan`."""
        changes = list(changes_for(basis, plan))
        given = editor.request["given"]
        moved: dict[str, str] = {
            key: str(plan.get(key))
            for key in SPELLED
            if key in given and plan.get(key) != basis.plan.get(key)
        }
        editor = editor.having(given=given | moved) if moved else editor
        editor = editor.expecting(changes)
        for _ in range(2):  # Twice, in case one edit undoes another.
            for change in changes:
                editor = self._apply(editor, change)
            editor = self._unstopped(editor, plan)
        self.intended.update(change.setting for change in changes)
        following = followers(self.original, editor, self.intended)
        for follower in following:
            editor = self._pinned(editor, follower)
        editor = self._repaired(editor)
        for key in SPELLED:
            if plan.get(key) not in (None, found := editor.reading.plan.get(key)):
                raise CannotEdit(f"no setting of the job makes {key} {plan.get(key)} instead of {found}")
        editor = self.proved(editor)
        self.kept |= {follower.name: follower for follower in following}
        return editor

    def proved(self, editor: Editor) -> Editor:
        for difference in self.differences(editor.reading):
            detail = difference.note or f"{difference.left} would become {difference.right}"
            raise CannotEdit(f"{difference.key} would change: {detail}")
        for follower in followers(self.original, editor, self.intended):
            raise CannotEdit(follower.reason)
        if stop := self._stop(editor):
            raise CannotEdit(f"the script would stop at {stop.position}")
        errors = [finding for finding, *_ in check_job(editor.reading) if finding.severity == "error"]
        fresh = Counter(finding.code for finding in errors) - self._errors if errors else ()
        for finding in errors:
            if finding.code in fresh or (
                not editor.reading.consistent and finding.code.endswith("divisible")
            ):
                raise CannotEdit(finding.message)
        if not editor.reading.consistent:
            raise CannotEdit("the batch or the parallel layout would not divide evenly")
        return editor

    def differences(self, reading: Reading) -> list[Difference]:
        before = self.original.reading
        is_resplit = before.plan.parallel.tensor != reading.plan.parallel.tensor
        # What the original leaves unknown for want of a world size is known once one is given.
        return [
            found
            for found in compare(before, reading) + compare_unmodelled(before, reading)
            if found.weight not in ("layout", "rounding", "reporting")
            and not (found.key == PADDED and is_resplit)
            and not (found.key in self.intended and found.key.endswith(_SCALED))
            and not any(
                found.key in names and found.right == reading.plan.get(k) for k, names in _COPIES.items()
            )
            and (found.certain or (before.plan.parallel.world and before.consistent))
        ]

    def _stop(self, editor: Editor) -> Finding | None:
        """Where the train script now raises, if the original does not."""
        old, new = (
            [f for f in e.reading.findings if f.code == "python-stops"] for e in (self.original, editor)
        )
        return new[0] if new and not old else None

    def _unstopped(self, editor: Editor, plan: Plan) -> Editor:
        """A script may hold its own copy of a rank count, and check it against the launcher's."""
        for key, names in _COPIES.items() if self._stop(editor) else ():
            texts = editor.texts
            user = Span(editor.reading.path, 0, 0, "python")
            uses = [span for name in names for span in texts.definitions(name, user)]
            edits = proposals(texts, uses, self.original.reading.plan.get(key), plan.get(key))
            if found := editor.first(filter(attrgetter("is_source"), edits), lambda e, _: not self._stop(e)):
                return found
        return editor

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

    def _pinned(self, editor: Editor, follower: Follower) -> Editor:
        """Where no edit keeps the argument, the job is left as it is, and the proof refuses it."""
        following = {each.name for each in followers(self.original, editor, self.intended)}
        if follower.name not in following or sounds_like_layout(follower):
            return editor
        layout = [editor.reading.plan.get(key) for key in (*SPELLED, "parallel.world")]

        def accepts(tried: Editor, _: object) -> bool:
            return (
                layout == [tried.reading.plan.get(key) for key in (*SPELLED, "parallel.world")]
                and shape_of(tried.reading) == shape_of(editor.reading)
                and {each.name for each in followers(self.original, tried, self.intended)}
                <= following - {follower.name}
            )

        return editor.first(pins(self.original, editor, follower), accepts) or editor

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
                was = self.original.stated.get(repair.setting)
                if was is None or not same(was.value, repair.value) or _is_in_code(was.position):
                    self.intended.add(repair.setting)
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


def _is_in_code(position: Position | None) -> bool:
    return position is not None and position.path.endswith(".py")
