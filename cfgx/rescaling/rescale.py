"""A job on another number of ranks, with the same training."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from cfgx.base.findings import CfgxError, Finding, Severity
from cfgx.base.values import Position
from cfgx.editing.changes import CannotEdit, Set
from cfgx.editing.editor import Editor
from cfgx.job.job import LAUNCH_CHOICE
from cfgx.memory.hardware import Hardware
from cfgx.rescaling.caveats import caveats
from cfgx.rescaling.fitting import fit
from cfgx.rescaling.layouts import degrees_of, layouts
from cfgx.rescaling.planning import demand_batch, no_layout
from cfgx.rescaling.proving import Prover
from cfgx.rescaling.ranks import set_ranks
from cfgx.rescaling.shapes import NodeShape, shape_for
from cfgx.rescaling.spelling import growable
from cfgx.schemas.plan import Plan
from cfgx.translator.reading import Reading

_MAX_LAYOUTS = 12
_MAX_LAUNCHES = 12


class RescaledJob(NamedTuple):
    """The edited job, and what to tell the user about it."""

    findings: list[Finding]
    after: Reading | None = None
    """The edited files, read back. None where the job cannot be rescaled."""
    texts: dict[str, str] = {}  # noqa: RUF012
    shape: NodeShape | None = None
    given: dict[str, str] = {}  # noqa: RUF012
    """The `--set` values that change."""


def rescale_job(before: Reading, world: int, hardware: Hardware) -> RescaledJob:
    if form := before.job.form:
        raise CfgxError(
            "cannot-edit",
            f"cfgx reads a {form.title}, but does not edit one",
            Position(before.path),
            "Put the training command in a shell script, rescale that, and request its GPUs yourself.",
        )
    is_there = before.consistent and world == before.plan.parallel.world
    plans: list[Plan] = []
    if not is_there:
        demand_batch(before, world)
        plans = _plans(before, world)
        if not plans:
            return RescaledJob([no_layout(before, world)])
    original = edited = Editor(before, is_relayout=True)
    prover, shape = Prover(original), shape_for(before.plan, world, hardware)
    findings: list[Finding] = []
    if plans:
        try:
            launched, shape, findings = set_ranks(original, world, hardware)
            edited = _relaid(prover, launched, plans)
        except CannotEdit as error:
            if degrees_of(plans[0])[:2] != degrees_of(before.plan)[:2]:
                return RescaledJob([no_layout(before, world, str(error))])
            return RescaledJob([_not_editable(before, plans[0], error)])
        findings += _kept(prover, launched)
    if hardware.gpu or hardware.host_memory:
        edited, remedies = fit(prover, edited, hardware)
        findings += remedies
    edited, others = _with_other_launches(prover, edited)
    findings += others
    texts = {path: text for path, text in edited.changed.items() if text != original.texts.text.get(path)}
    given = dict(edited.request["given"].items() - original.request["given"].items())
    return RescaledJob([*findings, *caveats(original, edited)], edited.reading, texts, shape, given)


def _plans(reading: Reading, world: int) -> list[Plan]:
    return list(islice(layouts(reading.plan, world, growable(reading)), _MAX_LAYOUTS))


def _with_other_launches(prover: Prover, edited: Editor) -> tuple[Editor, list[Finding]]:
    """A script's other jobs may share a count that was edited, and have to keep their batches too."""
    count = prover.original.reading.job.choices
    if count < 2 or not edited.changed:
        return edited, []
    originals = {
        number: _launch(prover.original, number) for number in range(1, min(count, _MAX_LAUNCHES) + 1)
    }

    def upset() -> Iterator[tuple[int, Reading, Editor]]:
        for number, old in originals.items():
            size = old.reading.plan.batch.global_ if old and old.reading.consistent else None
            new = _launch(edited, number) if size else None
            if (
                old
                and new
                and not (new.reading.consistent and new.reading.plan.batch.global_ in (size, None))
            ):
                yield number, old.reading, new

    for _, before, now in upset():
        own = Prover(Editor(before, is_relayout=True))
        with suppress(CannotEdit, CfgxError):
            plans = _plans(before, now.reading.plan.parallel.world or 1)
            mended = _relaid(own, own.original.having(now.changed, **now.request), plans) if plans else now
            edited = prover.proved(edited.having(mended.changed))
    findings = []
    for number, before, _ in upset():
        launch = before.job.chosen
        assert launch is not None
        message = f"launch {number} shares what was edited, and loses its global batch"
        hint = f"Mend it by hand; `cfgx show --set {LAUNCH_CHOICE}={number}` reads it."
        severity: Severity = "error" if launch.condition is None else "warning"
        findings.append(Finding("other-launch", severity, message, launch.position, hint))
    if count > _MAX_LAUNCHES:
        message = f"only the first {_MAX_LAUNCHES} of {count} launches were seen to keep their batches"
        findings.append(Finding("other-launch", "warning", message, Position(edited.reading.path)))
    return edited, findings


def _launch(editor: Editor, number: int) -> Editor | None:
    with suppress(CfgxError):
        return editor.having(given={**editor.request["given"], LAUNCH_CHOICE: str(number)})
    return None


def _relaid(prover: Prover, launched: Editor, plans: list[Plan]) -> Editor:
    """The job in the first layout that it can be edited to. Raises what stops the first, if there is none."""
    before, now = prover.original.reading, launched.reading.plan
    # A job that states its global batch may need no further edit.
    is_cut_alike = now.batch.micro == (plans[0].batch.micro if before.plan.batch.micro else now.batch.micro)
    degrees = degrees_of(now)
    holds_experts = (now.parallel.world or 1) % (degrees.expert * degrees.pipeline) == 0
    if now.batch.micro and is_cut_alike and holds_experts and degrees == degrees_of(before.plan):
        with suppress(CannotEdit):
            return prover.proved(launched)
    counts = [
        Set(name, each.value) for name, each in launched.stated.items() if "parallel.world" in each.keys
    ]
    launched, reasons = launched.expecting(counts), []
    for plan in plans:
        try:
            return prover.reach(launched, before, plan)
        except (CannotEdit, CfgxError) as error:
            reasons.append(str(error))
    raise CannotEdit(reasons[0])


def _kept(prover: Prover, launched: Editor) -> list[Finding]:
    """A rate that grows with the ranks was meant to grow with the batch, which now stays."""
    before = prover.original.reading
    rates = [side.plan.optimizer.lr for side in (before, launched.reading)]
    if None in rates or rates[0] == rates[1]:
        return []
    message = (
        f"the job scales its learning rate with the ranks; as the batch stays, it is kept at {rates[0]:g}"
    )
    return [Finding("follows-ranks", "info", message, before.origins["optimizer.lr"].position)]


def _not_editable(before: Reading, plan: Plan, reason: CannotEdit) -> Finding:
    layout = (
        f"micro batch {plan.batch.micro} x accumulation {plan.batch.accumulation} x data {plan.parallel.data}"
    )
    message = f"the job cannot be edited for {plan.parallel.world} ranks: {reason}"
    hint = f"Make it {layout} by hand, and compare the two with `cfgx diff`."
    return Finding("cannot-edit", "error", message, Position(before.path), hint)
