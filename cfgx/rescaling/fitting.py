"""Edits that make a job fit its hardware, the cheapest first."""

from __future__ import annotations

from contextlib import suppress

from cfgx.base.findings import CfgxError, Finding
from cfgx.base.values import Position
from cfgx.editing.changes import CannotEdit
from cfgx.editing.editor import Editor
from cfgx.memory.estimating import estimate
from cfgx.memory.facts import MemoryFacts
from cfgx.memory.hardware import Hardware, amount
from cfgx.memory.remedies import remedies, spell
from cfgx.rescaling.proving import Prover
from cfgx.schemas.key_types import PlanKey


def fit(prover: Prover, editor: Editor, hardware: Hardware) -> tuple[Editor, list[Finding]]:
    """A remedy without a safe edit is named as a manual step, unless others make the job fit without it."""
    if MemoryFacts(editor.reading, editor.reading.plan).lacks_adapter_size:
        return editor, []  # The estimate is for training all of the model.
    best, findings, stuck = _applied(prover, editor, hardware, set())
    if not findings and (needed := estimate(best.reading, hardware)).fits(hardware):
        message = f"it fits without further changes: GPU {amount(needed.gpu)}, host {amount(needed.host)}"
        return best, [Finding("to-fit", "info", message, Position(best.reading.path))]
    without: set[PlanKey] = set()
    other, said, keys = best, findings, stuck
    while keys - without:
        without |= keys
        start, first = _sharded(prover, editor) if "sharding.stage" in without else (editor, [])
        other, said, keys = _applied(prover, start, hardware, without)
        said[:0] = first
    if stuck and estimate(other.reading, hardware).fits(hardware):
        return other, said
    return best, findings


def _sharded(prover: Prover, editor: Editor) -> tuple[Editor, list[Finding]]:
    """The first stage is a mere switch in some jobs whose higher ones are not."""
    reading = editor.reading
    if reading.plan.sharding.stage == 0:
        with suppress(CannotEdit, CfgxError):
            editor = prover.reach(editor, reading, reading.plan.having({"sharding.stage": 1}))
            message = "stage 1 divides the optimizer state among the ranks"
            return editor, [Finding("to-fit", "info", message, Position(reading.path))]
    return editor, []


def _applied(
    prover: Prover, editor: Editor, hardware: Hardware, without: set[PlanKey]
) -> tuple[Editor, list[Finding], set[PlanKey]]:
    """The job with each remedy that has an edit, what to say of them all, and the keys that have none."""
    stuck: set[PlanKey] = set()
    findings, at = [], Position(editor.reading.path)
    for remedy in remedies(editor.reading, hardware, without=without):
        reading = editor.reading
        try:
            editor = prover.reach(editor, reading, reading.plan.having(remedy.changes))
            findings.append(Finding("to-fit", "info", remedy.reason, at))
        except (CannotEdit, CfgxError) as error:
            stuck.update(remedy.changes)
            message = f"{remedy.reason}; cfgx cannot make this change: {error}"
            findings.append(
                Finding(
                    "manual-step",
                    "warning",
                    message,
                    at,
                    f"To make it by hand, set {spell(reading, remedy.changes)}.",
                )
            )
    return editor, findings, stuck
