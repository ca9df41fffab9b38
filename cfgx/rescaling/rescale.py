"""A job on another number of ranks, with the same training."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from cfgx.base.findings import CfgxError, Finding
from cfgx.base.values import Position
from cfgx.editing.changes import CannotEdit
from cfgx.editing.editor import Editor
from cfgx.job.job import LAUNCH_CHOICE, LAUNCH_INDEX
from cfgx.memory.hardware import Hardware
from cfgx.rescaling.caveats import caveats
from cfgx.rescaling.fitting import fit
from cfgx.rescaling.layouts import degrees_of
from cfgx.rescaling.others import shared_files, with_other_launches
from cfgx.rescaling.planning import demand_batch, no_layout
from cfgx.rescaling.proving import Prover
from cfgx.rescaling.ranks import set_ranks
from cfgx.rescaling.relaying import plans_for, relaid
from cfgx.rescaling.scripts import traced
from cfgx.rescaling.shapes import NodeShape, shape_for
from cfgx.schemas.plan import Plan
from cfgx.translator.reading import Reading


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
        plans = plans_for(before, world)
        if not plans:
            return RescaledJob([no_layout(before, world)])
    original = edited = launched = _on_its_launch(Editor(before, is_relayout=True))
    prover, shape = Prover(original), shape_for(before.plan, world, hardware)
    findings: list[Finding] = []
    if plans:
        try:
            launched, shape, findings = set_ranks(original, world, hardware)
            edited = relaid(prover, launched, plans)
        except CannotEdit as error:
            if degrees_of(plans[0])[:2] != degrees_of(before.plan)[:2]:
                return RescaledJob([no_layout(before, world, str(error))])
            return RescaledJob([_not_editable(before, plans[0], error)])
    if hardware.gpu or hardware.host_memory:
        edited, remedies = fit(prover, edited, hardware)
        findings += remedies
    edited, others = with_other_launches(prover, edited)
    findings += [*_kept(prover, launched), *others, *shared_files(prover, edited)]
    texts = {path: text for path, text in edited.changed.items() if text != original.texts.text.get(path)}
    given = dict(edited.request["given"].items() - original.request["given"].items())
    findings += caveats(original, edited)
    if LAUNCH_INDEX in edited.request["given"]:
        edited = edited.having(given={**before.job.request["given"], **given})
    return RescaledJob(findings, edited.reading, texts, shape, given)


def _on_its_launch(editor: Editor) -> Editor:
    """Launches that an edit makes alike are numbered anew, so the job's own is held by its place."""
    job = editor.reading.job
    if len(job.launches) < 2 or (own := traced(editor)) is None:
        return editor
    given = {name: value for name, value in editor.request["given"].items() if name != LAUNCH_CHOICE}
    return editor.having(given=given | {LAUNCH_INDEX: str(own[1])})


def _kept(prover: Prover, launched: Editor) -> Iterator[Finding]:
    """A value that grows with the ranks was meant to grow with the batch, which now stays."""
    before = prover.original.reading
    rates = [side.plan.optimizer.lr for side in (before, launched.reading)]
    is_rate_kept = None not in rates and rates[0] != rates[1]
    if is_rate_kept:
        message = (
            "the job scales its learning rate with the number of GPUs; because the global batch stays the "
            f"same, the learning rate is kept at {rates[0]:g}"
        )
        hint = "If it depends on the number of GPUs for a reason other than the batch size, set it by hand."
        yield Finding("follows-ranks", "warning", message, before.origins["optimizer.lr"].position, hint)
    for follower in prover.kept.values():
        setting = prover.original.stated.get(follower.name)
        if not (is_rate_kept and setting and "optimizer.lr" in setting.keys):
            message = f"{follower.name} was computed from the layout; it now keeps the value that it had"
            yield Finding(
                "follows-ranks", "info" if follower.is_known else "warning", message, follower.position
            )


def _not_editable(before: Reading, plan: Plan, reason: CannotEdit) -> Finding:
    layout = (
        f"micro batch {plan.batch.micro} x gradient accumulation {plan.batch.accumulation} x data "
        f"{plan.parallel.data}"
    )
    message = f"the job cannot be edited for {plan.parallel.world} GPUs: {reason}"
    hint = f"Set it to {layout} by hand, and compare the two with `cfgx diff`."
    return Finding("cannot-edit", "error", message, Position(before.path), hint)
