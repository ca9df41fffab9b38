"""From a job whose launcher starts the new count to one whose batch is cut for it."""

from __future__ import annotations

from contextlib import suppress
from itertools import islice

from cfgx.base.findings import CfgxError
from cfgx.editing.changes import CannotEdit, Set
from cfgx.editing.editor import Editor
from cfgx.rescaling.layouts import degrees_of, layouts
from cfgx.rescaling.proving import Prover
from cfgx.rescaling.spelling import growable
from cfgx.schemas.plan import Plan
from cfgx.translator.reading import Reading

_MAX_LAYOUTS = 12


def plans_for(reading: Reading, world: int) -> list[Plan]:
    return list(islice(layouts(reading.plan, world, growable(reading)), _MAX_LAYOUTS))


def relaid(prover: Prover, launched: Editor, plans: list[Plan]) -> Editor:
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
