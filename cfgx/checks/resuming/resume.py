"""A job beside its opened checkpoint, and the comparisons that all frameworks share."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from cfgx.base.findings import CfgxError, Finding, Severity
from cfgx.base.values import Position
from cfgx.checkpoints.errors import NOT_WHOLE
from cfgx.checkpoints.identity import Difference, changed_settings, differences
from cfgx.checkpoints.opening import locate_checkpoint, open_checkpoint
from cfgx.checkpoints.state import RunState
from cfgx.checks.guessed_ranks import guessed_count
from cfgx.checks.resuming.drift import CONSEQUENCES, GROUP_KEYS, SCHEDULE, drifts, shown
from cfgx.checks.resuming.places import Place, has_written_program
from cfgx.checks.resuming.record import own_record, record_of
from cfgx.schemas.key_types import PlanKey
from cfgx.schemas.plan import is_plan_key
from cfgx.translator.continuing import job_facts
from cfgx.translator.reading import Reading

TO_RESHARD = "Use `cfgx rescale --checkpoint` to convert it to this parallel layout."


class Resume:
    def __init__(self, reading: Reading, place: Place) -> None:
        self.reading, self.plan, self.place = reading, reading.plan, place
        self.is_certain = place.is_certain
        """Whether what the framework would refuse is an error."""
        self.state: RunState

    def format_of(self, folder: Path) -> str | None:
        with suppress(CfgxError, OSError):
            return locate_checkpoint(folder)[0]
        return None

    def open(self, folder: Path) -> Finding | None:
        """Sets `state`, or says why it cannot."""
        facts = job_facts(self.reading)
        try:
            # Given the job's model, a reader would only refuse a checkpoint of another.
            self.state = open_checkpoint(folder, replace(facts, config=None))
            if self.state.refusal and facts.config:
                with suppress(CfgxError):
                    self.state = open_checkpoint(folder, facts)
        except CfgxError as error:
            is_locked = isinstance(error.__cause__, PermissionError)
            if error.finding.code == NOT_WHOLE and not is_locked:
                return self.refused(f"it is incomplete: {error}", error.finding.hint)
            message = f"the job was not compared with its checkpoint: {error}"
            return Finding("resume-not-compared", "info", message, self.place.position)
        return None

    def where(self, key: str | None) -> Position:
        origin = self.reading.origins.get(key) if key and is_plan_key(key) else None
        return origin.position if origin and origin.position else self.place.position

    def refused(self, why: str, hint: str, at: Position | None = None, *, is_sure: bool = True) -> Finding:
        severity: Severity = "error" if self.is_certain and is_sure else "warning"
        verb = "would" if severity == "error" else "may"
        message = f"the job {verb} fail to load {self.place.path}: {why}"
        return Finding("resume-refused", severity, message, at or self.place.position, hint)

    def other_ranks(self, why: str, key: PlanKey) -> Finding:
        is_sure = guessed_count(self.reading) is None
        return self.refused(why, TO_RESHARD, self.where(key), is_sure=is_sure)

    def loses(self, what: str, hint: str) -> Finding:
        return Finding("resume-loses", "warning", f"{self.place.path}: {what}", self.place.position, hint)

    def overrides(self, what: str, hint: str, at: Position) -> Finding:
        return Finding("resume-overrides", "warning", f"{what}, and the checkpoint's value is used", at, hint)

    def to_convert(self) -> str:
        return f"Convert it with `cfgx checkpoint convert --to {self.reading.dialect}`."

    def model_differences(self) -> list[Difference]:
        """By its tensors where the checkpoint's are named as the job's, and else by its sizes alone."""
        facts = job_facts(self.reading)
        if not self.state.config and not has_written_program(self.reading):
            facts = replace(facts, config=None)
        return [*differences(self.state, facts), *changed_settings(self.state, facts)]

    def other_model(self, found: list[Difference], refused: list[Difference]) -> Iterator[Finding]:
        """`refused` are those of `found` that stop the framework."""
        if refused:
            more = f" (and {len(found) - 1} more)" if found[1:] else ""
            first = next((each for each in found if each.kind == "trait"), refused[0])
            hint = first.hint or "Load a checkpoint of this model."
            yield self.refused(
                f"it belongs to a different model: {first.message}{more}", hint, self.where(first.name)
            )
            return
        traits = [each for each in found if each.kind == "trait"]
        for each in traits or found[:1]:
            message = f"{each.message}, so the weights would be loaded into a different model"
            hint = each.hint or "To continue the same run, use the same model settings as the checkpoint."
            yield Finding("resume-differs", "warning", message, self.where(each.name), hint)

    def compare_model(self) -> Iterator[Finding]:
        """For a torch module's own loading. A user's script may change the model that its config gives."""
        found = self.model_differences()
        if not has_written_program(self.reading):
            found = [each for each in found if each.kind in ("trait", "shape")]
        return self.other_model(found, [each for each in found if each.kind != "trait"])

    def compare_settings(
        self, replaced: Collection[PlanKey] = GROUP_KEYS, said: Collection[PlanKey] = ()
    ) -> Iterator[Finding]:
        """The framework takes the values of `replaced` from the checkpoint, and the others from the job."""
        loaded = drifts(own_record(self.state), self.state, self.reading)
        own = {drift.key: drift for drift in loaded if drift.key != SCHEDULE}
        trained = drifts(record_of(self.state), self.state, self.reading)
        earlier = {drift.key: drift for drift in trained if self.state.record or drift.key != SCHEDULE}
        for drift in (earlier | own).values():
            at = self.where(drift.key)
            if drift.key in own and drift.key in said:
                continue
            if drift.key in own and drift.key in replaced:
                hint = f"Set it back to {shown(drift.saved)}, or make the script set it again after loading."
                yield self.overrides(str(drift), hint, at)
            else:
                message = ": ".join(
                    filter(None, (f"{drift}, and the job's value is used", CONSEQUENCES.get(drift.key)))
                )
                hint = f"To continue the same run, set it back to {shown(drift.saved)}."
                yield Finding("resume-differs", "warning", message, at, hint)


def check_converted(reading: Reading, place: Place) -> Iterator[Finding]:
    """A written job loads START_CHECKPOINT at any layout, and keeps its own settings."""
    resume = Resume(reading, place)
    if (found := resume.format_of(place.path)) not in (None, reading.dialect):
        yield resume.refused(f"it is a {found} checkpoint", resume.to_convert())
    elif failure := resume.open(place.path):
        yield failure
    else:
        yield from resume.compare_model()
        yield from resume.compare_settings(replaced=())
