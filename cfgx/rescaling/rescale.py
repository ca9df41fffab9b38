"""A job on another number of ranks, with the same training."""

from __future__ import annotations

from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from cfgx.base.findings import CfgxError, Finding
from cfgx.base.values import Position
from cfgx.editing.changes import CannotEdit
from cfgx.editing.editor import Editor
from cfgx.memory.hardware import Hardware
from cfgx.rescaling.caveats import caveats
from cfgx.rescaling.fitting import fit
from cfgx.rescaling.layouts import layouts
from cfgx.rescaling.planning import demand_batch, no_layout
from cfgx.rescaling.proving import Prover
from cfgx.rescaling.ranks import Shape, set_ranks
from cfgx.rescaling.spelling import growable
from cfgx.translator.reading import Reading

_MAX_LAYOUTS = 12


class Outcome(NamedTuple):
    findings: list[Finding]
    after: Reading | None = None
    """The edited files, read back. None where the job cannot be rescaled."""
    texts: dict[str, str] = {}  # noqa: RUF012
    shape: Shape | None = None
    given: dict[str, str] = {}  # noqa: RUF012
    """The `--set` values that change."""


def rescale_job(before: Reading, world: int, hardware: Hardware) -> Outcome:
    demand_batch(before, world)
    plans = list(islice(layouts(before.plan, world, growable(before)), _MAX_LAYOUTS))
    if not plans:
        return Outcome([no_layout(before, world)])
    original = Editor(before, is_relayout=True)
    prover = Prover(original)
    try:
        launched, shape, findings = set_ranks(original, world)
    except CannotEdit as error:
        return Outcome([_not_editable(before, world, error)])
    edited, reasons = _as_it_is(prover, launched), []
    for plan in plans if edited is None else ():
        try:
            edited = prover.reach(launched, before, plan)
            break
        except (CannotEdit, CfgxError) as error:
            reasons.append(error)
    if edited is None:
        is_own = any(
            plan.parallel.tensor == before.plan.parallel.tensor
            and plan.parallel.pipeline == before.plan.parallel.pipeline
            for plan in plans
        )
        return Outcome(
            [
                _not_editable(before, world, reasons[0])
                if is_own
                else no_layout(before, world, str(reasons[0]))
            ]
        )
    findings += _kept(prover, launched)
    if hardware.gpu or hardware.host_memory:
        edited, remedies = fit(prover, edited, hardware)
        findings += remedies
    texts = {path: text for path, text in edited.changed.items() if text != original.texts.text.get(path)}
    given = dict(edited.request["given"].items() - original.request["given"].items())
    return Outcome([*findings, *caveats(original, edited)], edited.reading, texts, shape, given)


def _as_it_is(prover: Prover, launched: Editor) -> Editor | None:
    """A job that states its global batch may need no further edit."""
    old, new = prover.original.reading.plan, launched.reading.plan
    same_degrees = (old.parallel.tensor, old.parallel.pipeline) == (
        new.parallel.tensor,
        new.parallel.pipeline,
    )
    if same_degrees and new.batch.micro and new.batch.micro <= (old.batch.micro or new.batch.micro):
        with suppress(CannotEdit):
            return prover.proved(launched)
    return None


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


def _not_editable(before: Reading, world: int, reason: Exception) -> Finding:
    plan = next(layouts(before.plan, world, growable(before)))
    layout = (
        f"micro batch {plan.batch.micro} x accumulation {plan.batch.accumulation} x data {plan.parallel.data}"
    )
    message = f"the job cannot be edited for {world} ranks: {reason}"
    hint = f"Make it {layout} by hand, and compare the two with `cfgx diff`."
    return Finding("cannot-edit", "error", message, Position(before.path), hint)
