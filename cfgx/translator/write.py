"""From a Reading to the target's files and the ledger."""

from __future__ import annotations

from collections.abc import Sequence

from cfgx.base.findings import CfgxError, Finding
from cfgx.base.values import Position
from cfgx.schemas.key_types import PlanKey
from cfgx.schemas.plan_keys import ESSENTIAL, WORLD_SIZE_INPUT
from cfgx.translator.dialects import parse_target
from cfgx.translator.ledger import outcome_of_loading, plain, shown_value
from cfgx.translator.objective import keeps_own_code
from cfgx.translator.output import Output
from cfgx.translator.reading import Reading
from cfgx.translator.resuming import loaded_checkpoint

_FACTORS: set[PlanKey] = {"batch.micro", "batch.accumulation"}


def write_job(
    reading: Reading,
    target: str,
    engine: str | None = None,
    folder: str = ".",
    *,
    native: bool = False,
    continues: bool = False,
) -> Output:
    """Translate a consistent job, for `folder`.

    Raises CfgxError where its batch, precision or sharding is unknown.
    """
    from cfgx.translator.launch.writing import write_launch

    dialect, release = parse_target(target)
    if engine is not None and engine not in dialect.engines:
        hint = f"Choose {' or '.join(dialect.engines)}." if dialect.engines else "Remove --engine."
        raise CfgxError("invalid-option", f"{dialect.name} has no engine {engine!r}", hint=hint)
    demand_essentials(reading)
    if continues:
        from cfgx.translator.continuing import continued

        reading = continued(reading)
    output = Output(reading, dialect.name, release, engine)
    output.native, output.folder, output.continues = native, folder, continues
    dialect.write(output)
    output.carried |= output.moved
    write_launch(output, folder)
    for setting in reading.settings:
        if (
            setting.role == "unread"
            and setting.name not in output.carried
            and not keeps_own_code(output, setting)
        ):
            message = f"{setting.name} was not compared: {setting.note}"
            hint = "Read that code, and carry over what it does to training."
            output.findings.append(Finding("not-compared", "warning", message, setting.position, hint))
    _report_program_edits(output)
    _report_lost_checkpoint(output)
    return output


def _report_lost_checkpoint(output: Output) -> None:
    """A whole run that is lost needs no warning, since its row is `changed`."""
    setting = loaded_checkpoint(output.reading)
    lost = outcome_of_loading(output, setting) if setting and not output.continues else None
    if setting and lost and setting.loads != "own" and lost.fate != "changed":
        message = f"{setting.name} {shown_value(plain(setting.value))}: {lost.note}"
        hint = "Give --checkpoint with that folder."
        output.findings.append(
            Finding("checkpoint-not-converted", "warning", message, setting.position, hint)
        )


def _report_program_edits(output: Output) -> None:
    """The target's train.py is written anew. From the Trainer to itself, the old one goes on running."""
    reading = output.reading
    is_written = reading.native.get("module") or reading.native.get("written_program")
    if not is_written or reading.dialect == output.target == "huggingface":
        return
    from cfgx.translator.provenance import program_changes

    for name in program_changes(reading).edits:
        note = "this code was edited after cfgx wrote it, and the output does not include the edit"
        output.force(f"train.py: {name}", "edited", "unknown", note)
        hint = "If the edit affects training, make it again in the output."
        output.report("warning", "not-compared", f"train.py: {name} was not compared: {note}", hint)


def option_for(name: str) -> str:
    """The command-line option that supplies an input."""
    return f"{WORLD_SIZE_INPUT} N" if name == WORLD_SIZE_INPUT else f"--set {name}=VALUE"


def demand_essentials(
    reading: Reading, keys: Sequence[PlanKey] = ESSENTIAL, what: str = "batch, precision or sharding"
) -> None:
    needs: dict[str, Finding] = {}
    unknown = list(filter(reading.is_unknown, keys))
    for key in unknown:
        origin = reading.origins[key]
        # The other factors settle it; a third number could only contradict them.
        if key == "batch.global" and origin.inputs == (key,) and needs.keys() >= _FACTORS:
            continue
        for name in origin.inputs:
            message = f"{name if name in unknown else key} is unknown: {origin.detail}"
            needs.setdefault(
                name, Finding("missing-input", "error", message, origin.position, f"Give {option_for(name)}.")
            )
    if needs:
        raise CfgxError(
            "missing-facts",
            f"cannot determine the job's {what}",
            Position(reading.path),
            f"Add {' '.join(map(option_for, needs))}",
            list(needs.values()),
            list(needs),
        )
