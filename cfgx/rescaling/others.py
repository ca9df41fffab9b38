"""The other runs that an edit reaches: a script's other launches and branches, and the jobs beside it."""

from __future__ import annotations

import math
import os
from collections.abc import Hashable, Iterator, Mapping
from contextlib import suppress
from operator import attrgetter
from typing import Any, NamedTuple

from cfgx.base.files import Files, Source
from cfgx.base.findings import CfgxError, Finding, Severity
from cfgx.base.values import Position
from cfgx.editing.changes import CannotEdit
from cfgx.editing.editor import Editor
from cfgx.job.job import LAUNCH_CHOICE, LAUNCH_INDEX, kind_of
from cfgx.rescaling.branches import MAX_BRANCHES, Branch, Branches
from cfgx.rescaling.followers import unread_followers
from cfgx.rescaling.limits import visible_devices
from cfgx.rescaling.neighbours import neighbours
from cfgx.rescaling.proving import Prover
from cfgx.rescaling.relaying import plans_for, relaid
from cfgx.rescaling.scripts import Script, script_of, traced
from cfgx.rescaling.spelling import dialect_caveats
from cfgx.schemas.plan import Plan
from cfgx.translator.read import read_job


class Upset(NamedTuple):
    """A run that would no longer train as it did."""

    branch: Branch | None
    launch: int
    position: Position
    reason: str
    editors: tuple[Editor, Editor] | None = None
    """The run before and after the edit, where cfgx reads it as a job."""
    is_certain: bool = True

    @property
    def key(self) -> Hashable:
        return tuple(self.branch.inputs.items()) if self.branch else (), self.launch


def with_other_launches(prover: Prover, edited: Editor) -> tuple[Editor, list[Finding]]:
    """The script's other launches and branches share what was edited, and have to keep their batches too."""
    original = prover.original
    own = traced(original)
    if own is None or not (edited.changed or edited.request != original.request):
        return edited, []
    runs = _Runs(original.reading.job.source.path, prover, edited, own[1])
    upsets = runs.upsets(edited)
    for key in [upset.key for upset in upsets if upset.editors]:
        upset = next((each for each in upsets if each.key == key), None)
        with suppress(CannotEdit, CfgxError):
            if upset and upset.editors:
                mended = prover.proved(edited.having(_mended(prover, *upset.editors).changed))
                left = runs.upsets(mended)
                if {each.key for each in left} < {each.key for each in upsets}:
                    edited, upsets = mended, left
    findings: dict[Hashable, Finding] = {}
    for finding in map(_other_launch, upsets):
        findings.setdefault((finding.position, finding.severity), finding)
    return edited, [*findings.values(), *(runs.gaps() if edited.changed else ())]


def shared_files(prover: Prover, edited: Editor) -> Iterator[Finding]:
    """Jobs that were not named are not edited, so they must come out of the edit as they were."""
    job = prover.original.reading.job
    changed = [path for path, text in edited.changed.items() if text != prover.original.texts.text.get(path)]
    for source in neighbours(job, changed) if changed else ():
        try:
            upset, opened = _neighbour(source, prover, edited)
        except CfgxError:
            continue
        shared = " and ".join(path for path in changed if path in opened)
        if not shared:
            continue
        if upset is not None and job.kind != "shell":
            # The user named the config or the train script, and this is one of the scripts that start it.
            message = f"{source.path} starts a job from {shared}; on its present GPUs, {upset.reason}"
            hint = f"Give it the new number of GPUs, or rescale {source.path} instead, which edits both."
            yield Finding("other-launch", "warning", message, upset.position, hint)
        elif upset is not None:
            phrase = upset.branch.phrase if upset.branch else ""
            message = f"{source.path} also uses {shared}, and {phrase}{upset.reason}"
            hint = f"Give one of the two jobs its own copy of {shared}, and rescale again."
            yield Finding(
                "other-launch", "error" if upset.is_certain else "warning", message, upset.position, hint
            )
        elif shared != os.path.normpath(job.source.path):
            message = (
                f"{source.path} also uses {shared}, so the edit applies to it; its global batch stays the "
                "same"
            )
            yield Finding(
                "other-launch",
                "warning",
                message,
                Position(source.path),
                "Check that it still fits in memory.",
            )


def _mended(prover: Prover, before: Editor, now: Editor) -> Editor:
    own = Prover(before.afresh(), prover.intended)
    plans = plans_for(before.reading, now.reading.plan.parallel.world or 1)
    if not plans or not before.reading.plan.batch.global_:
        raise CannotEdit("no parallel layout keeps its global batch size")
    return relaid(own, own.original.having(now.changed, **now.request), plans)


def _other_launch(upset: Upset) -> Finding:
    assert upset.branch is not None
    severity: Severity = "error" if upset.is_certain and upset.branch.is_live else "warning"
    what = "this launch" if upset.branch.inputs else "another launch of the script"
    message = f"{upset.branch.phrase}{what} shares what was edited, and {upset.reason}"
    hint = "Give it its own number of GPUs and its own gradient accumulation, and rescale again."
    return Finding("other-launch", severity, message, upset.position, hint)


class _Runs:
    """Every launch on every branch of one script."""

    def __init__(self, path: str, prover: Prover, edited: Editor, own: int = -1) -> None:
        self._path, self._original, self._intended, self._own = path, prover.original, prover.intended, own
        self._verdicts: dict[Hashable, Upset | None] = {}
        self.opened: set[str] = set()
        before, after = (script_of(side, path, self._given(side)) for side in (prover.original, edited))
        self.branches = Branches(prover.original, path, self._given(prover.original), before.moved(after))

    def upsets(self, edited: Editor) -> list[Upset]:
        found = []
        for branch in self.branches.found:
            old = branch.script
            self.opened |= old.shell.files.opened
            if not old.launches:
                continue
            new = script_of(edited, self._path, self._given(edited) | branch.inputs)
            if len(new.launches) != len(old.launches):
                reason = f"the script would start {len(new.launches)} programs instead of {len(old.launches)}"
                found.append(Upset(branch, -1, old.launches[0].position, reason))
                continue
            others = [(p, text) for p, text in edited.changed.items() if kind_of(Source(p, text)) != "shell"]
            for index in range(len(old.launches)):
                if index == self._own and not branch.inputs:
                    continue
                key = old.identity(index), new.identity(index), *others
                worlds = self._worlds(branch, index, edited)
                if key not in self._verdicts and (others or key[0] != key[1] or worlds[0] != worlds[1]):
                    self._verdicts[key] = self._verdict(branch, index, new, edited)
                if upset := self._verdicts.get(key):
                    editors = upset.editors and self._editors(branch, index, edited)
                    found.append(upset._replace(branch=branch, launch=index, editors=editors))
        return found

    def gaps(self) -> Iterator[Finding]:
        """What could not be shown."""
        if not self.branches.is_whole:
            message = (
                f"the script has too many combinations of switches to try them all; the edit holds on the "
                f"{min(len(self.branches.found), MAX_BRANCHES)} that are nearest to this one"
            )
            hint = (
                "Compare any other that you use before and after the edit, with `cfgx diff --set NAME=VALUE`."
            )
            yield Finding("other-launch", "warning", message, Position(self._path), hint)
        elif position := next(self.branches.unreached(), None):
            message = "cannot determine which input leads to this branch, so the edit may change its batch"
            hint = "Test the argument or the variable against plain values, as `case $1 in 7b)` does."
            yield Finding("other-launch", "error", message, position, hint)

    def _given(self, editor: Editor) -> dict[str, str]:
        return {n: v for n, v in editor.request["given"].items() if n not in (LAUNCH_CHOICE, LAUNCH_INDEX)}

    def _worlds(self, branch: Branch, index: int, edited: Editor) -> tuple[int | None, int | None]:
        """A launch that states no count runs on as many ranks as the job does."""
        own, said = self._original.reading.job.chosen, self._original.request["world_size"]
        is_overruled = own is not None and isinstance(own.world, int) and said not in (None, own.world)
        if isinstance(branch.script.launches[index].world, int) and not is_overruled:
            return None, None
        return said, edited.request["world_size"] or (said and edited.reading.plan.parallel.world)

    def _editors(self, branch: Branch, index: int, edited: Editor) -> tuple[Editor, Editor]:
        chosen = {**branch.inputs, LAUNCH_INDEX: str(index)}
        old, new = self._worlds(branch, index, edited)
        return (
            self._original.having(given=self._given(self._original) | chosen, world_size=old),
            edited.having(given=self._given(edited) | chosen, world_size=new),
        )

    def _verdict(self, branch: Branch, index: int, new: Script, edited: Editor) -> Upset | None:
        launch, now = branch.script.launches[index], new.launches[index]
        try:
            editors = self._editors(branch, index, edited)
        except CfgxError:
            for follower in unread_followers((branch.script, index), (new, index)):
                return Upset(branch, index, follower.position, follower.reason)
            if not isinstance(launch.world, int) or launch.world == now.world:
                return None
            reason = f"goes from {launch.world} to {now.world} GPUs; cfgx cannot determine its batch"
            return Upset(branch, index, launch.position, reason, is_certain=False)
        self.opened |= editors[0].reading.job.files.opened
        reason = _broken(*editors, self._intended)
        return Upset(branch, index, launch.position, reason, editors) if reason else None


def _neighbour(source: Source, prover: Prover, edited: Editor) -> tuple[Upset | None, set[str]]:
    """What the edit does to a job beside the rescaled one, and the files that this job reads."""
    if kind_of(source) == prover.original.reading.job.kind == "shell":
        runs = _NeighbourRuns(source.path, prover, edited)
        upsets = (each for each in runs.upsets(edited) if each.branch and each.branch.is_live)
        return max(upsets, key=attrgetter("is_certain"), default=None), runs.opened
    before, after = _read_twice(source.path, prover.original, edited)
    reason = _broken(before, after, prover.intended)
    return Upset(None, 0, Position(source.path), reason) if reason else None, before.reading.job.files.opened


class _NeighbourRuns(_Runs):
    """Those of a script that was not named. Where it states no count, it is taken to run on the old one."""

    def _given(self, editor: Editor) -> dict[str, str]:
        return {}

    def _worlds(self, branch: Branch, index: int, edited: Editor) -> tuple[int | None, int | None]:
        return None, None

    def _editors(self, branch: Branch, index: int, edited: Editor) -> tuple[Editor, Editor]:
        return _read_twice(self._path, self._original, edited, {**branch.inputs, LAUNCH_INDEX: str(index)})


def _read_twice(
    path: str, original: Editor, edited: Editor, given: Mapping[str, str] = {}
) -> tuple[Editor, Editor]:
    files: Files = original.reading.job.files.replaced({})
    before = Editor(read_job(path, files, given=given), is_relayout=True)
    request: dict[str, Any] = {}
    if before.reading.plan.parallel.world is None:
        request["world_size"] = original.reading.plan.parallel.world
    return before.having(**request) if request else before, before.having(edited.changed, **request)


def _broken(before: Editor, after: Editor, intended: set[str]) -> str:
    """Why the run no longer trains as it did; empty if it does, or if it never could start."""
    old, new = before.reading.plan, after.reading.plan
    if not before.reading.consistent:
        return ""
    if old.batch.global_ and new.batch.global_ and old.batch.global_ != new.batch.global_:
        return f"its global batch would go from {old.batch.global_} to {new.batch.global_}"
    if not (old.batch.global_ and new.batch.global_) and _known_factors(old) != _known_factors(new):
        return "its global batch, which cfgx cannot determine, would change"
    gpus = visible_devices(before), visible_devices(after)
    if new.parallel.world is None and gpus[0] != gpus[1]:
        return f"it would see {gpus[1]} GPUs instead of {gpus[0]}, which may change its global batch"
    try:
        Prover(before, intended).proved(after)
    except CannotEdit as error:
        return str(error)
    return next((found.message for found in dialect_caveats(before, after) if found.severity == "error"), "")


def _known_factors(plan: Plan) -> tuple[int, list[bool]]:
    factors = (plan.batch.micro, plan.batch.accumulation, plan.parallel.data or plan.parallel.world)
    return math.prod(filter(None, factors)), [factor is None for factor in factors]
