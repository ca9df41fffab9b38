"""One row for every stated setting, every default that affects training, and all that the target forces."""

import math
from typing import Any, NamedTuple

from cfgx.base.values import Position, Unknown
from cfgx.codegen.comments import comment as comment
from cfgx.schemas.key_types import PlanKey
from cfgx.schemas.plan_keys import NEUTRAL, weight
from cfgx.translator.argument_names import is_about_data, is_place
from cfgx.translator.data import DATA_INPUT, orders_by_itself
from cfgx.translator.objective import OWN_MODEL, keeps_own_code, outcome_of_objective
from cfgx.translator.output import Fate, Outcome, Output
from cfgx.translator.reading import Setting
from cfgx.translator.resuming import LOST, START

_WORST_FIRST: tuple[Fate, ...] = ("changed", "unknown", "manual", "equivalent", "exact", "inert")
_MAX_SHOWN_DEPTH = 8
CONTINUED = Outcome("equivalent", START, "the job starts from the checkpoint that --checkpoint converted")


class Row(NamedTuple):
    setting: str
    value: Any
    fate: Fate
    target: str | None
    note: str
    origin: str
    """`stated`, a `default` of the source, or `forced` by the target."""
    keys: tuple[PlanKey, ...] = ()
    position: Position | None = None
    routine: bool = False
    """A `manual` row that any port has, such as a path or a logging interval."""

    def to_json(self) -> dict[str, Any]:
        return {
            "setting": self.setting,
            "value": self.value,
            "fate": self.fate,
            "target": self.target,
            "note": self.note,
            "origin": self.origin,
            "keys": list(self.keys),
            "path": self.position.path if self.position else None,
            "line": (self.position.line or None) if self.position else None,
        }


def build_ledger(output: Output) -> list[Row]:
    reading = output.reading
    outcomes = {key: _outcome_of_key(output, key) for key in reading.origins}
    rows = [row for setting in reading.settings if (row := _row(output, setting, outcomes))]
    # A key that was derived or given has no setting to answer for it.
    shown = {
        (row.fate, note) for row in rows for note in [*(outcomes[k].note for k in row.keys if k in outcomes)]
    }
    in_rows = {key for row in rows for key in row.keys}
    for key, outcome in outcomes.items():
        covered = key in in_rows or (outcome.fate, outcome.note) in shown
        given = reading.origins[key].kind == "given"
        if not covered and (given or (outcome.fate != "exact" and weight(key) != "reporting")):
            rows.append(
                Row(key, plain(reading.plan.get(key)), *outcome, "stated" if given else "default", (key,))
            )
            shown.add((outcome.fate, outcome.note))
    rows += output.launch_rows
    return rows + [Row(name, plain(value), *outcome, "forced") for name, value, outcome in output.forced]


def _row(output: Output, setting: Setting, outcomes: dict[PlanKey, Outcome]) -> Row | None:
    keys = tuple(key for key in setting.keys if key in outcomes)
    if lost := outcome_of_loading(output, setting):
        outcome = lost
    elif setting.name in output.carried:
        outcome = output.carried[setting.name]
    elif setting.role == "unread":
        outcome = _worst([_outcome_of_role(setting, output), *(outcomes[key] for key in keys)])
    elif setting.starts_from and setting.role == "outside":
        outcome = Outcome("manual", None, "load these weights into the model that you give the output")
    elif setting.role is not None and (not keys or setting.role in ("inert", "unknown", "training")):
        outcome = _outcome_of_role(setting, output)
    elif keys:
        outcome = _worst([outcomes[key] for key in keys])
        if not setting.stated and _only_reports(keys):
            return None
        if not setting.stated and outcome.fate == "exact" and all(map(_unremarkable_default, keys)):
            return None
        outcome = outcome._replace(note="; ".join(filter(None, (setting.note, outcome.note))))
    elif setting.stated:
        outcome = Outcome("inert", None, setting.note or "has no effect in this job")
    else:
        return None
    origin = "stated" if setting.stated else "default"
    is_path = setting.role == "outside" and not setting.starts_from
    routine = is_path or (setting.role == "data" and not setting.note and outcome.fate != "changed")
    routine |= outcome.fate == "manual" and _only_reports(keys) and not setting.starts_from
    routine &= setting.loads in (None, "own")
    return Row(setting.name, plain(setting.value), *outcome, origin, keys, setting.position, routine)


def outcome_of_loading(output: Output, setting: Setting) -> Outcome | None:
    """None unless the setting names a checkpoint that the output does not open as the source does."""
    settled = output.outcomes.get("checkpoint.load")
    if setting.loads is not None and output.continues:
        return CONTINUED
    if setting.loads is None or (settled is not None and settled.fate == "exact"):
        return None
    if setting.loads in ("run", "converted"):
        return Outcome("changed", None, LOST["run"])
    note = LOST[setting.loads]
    if setting.loads == "weights":
        carried = output.carried.get(setting.name)
        if carried is None:
            return Outcome("changed", None, LOST["run"])
        return carried._replace(note=f"it is a required input of the converted job; {note}")
    return settled if settled and setting.loads == "own" else Outcome("manual", "OUTPUT_DIR", note)


def _only_reports(keys: tuple[PlanKey, ...]) -> bool:
    return bool(keys) and all(weight(key) == "reporting" for key in keys)


def _unremarkable_default(key: PlanKey) -> bool:
    return (weight(key) == "layout" and not key.startswith("batch.")) or key == "precision.fp8"


def _worst(outcomes: list[Outcome]) -> Outcome:
    fate = min((outcome.fate for outcome in outcomes), key=_WORST_FIRST.index)
    worst = [outcome for outcome in outcomes if outcome.fate == fate]
    targets = dict.fromkeys(outcome.target for outcome in worst if outcome.target)
    notes = dict.fromkeys(outcome.note for outcome in worst if outcome.note)
    return Outcome(fate, ", ".join(targets) or None, "; ".join(notes))


def _outcome_of_key(output: Output, key: PlanKey) -> Outcome:
    if key == "checkpoint.load" and output.continues:
        return CONTINUED
    if key in output.outcomes:
        return _beyond_rounding(output, key) or output.outcomes[key]
    if key.startswith("objective."):
        return outcome_of_objective(output, key)
    if output.reading.is_unknown(key):
        return Outcome("exact", None, "its value is not known")
    if key in NEUTRAL and output.plan.get(key) == NEUTRAL[key]:
        return Outcome("exact")
    if key == "checkpoint.load" and output.reading.origins[key].kind == "given":
        return Outcome("changed", None, LOST["run"])
    missing = f"{output.target} has no equivalent of {key}"
    return {
        "training": Outcome("changed", None, missing),
        "layout": Outcome("manual", None, f"{missing}; speed and memory will differ"),
        "model": Outcome("changed", None, missing),
        "rounding": Outcome("equivalent", None, f"{missing}; rounding may differ"),
        "reporting": Outcome(
            "manual", None, f"it is not carried over to {output.target}, and does not affect training"
        ),
    }[weight(key)]


def _beyond_rounding(output: Output, key: PlanKey) -> Outcome | None:
    """Two choices of precision that change what is learned, where the target does not make them."""
    precision, outcome = output.plan.precision, output.outcomes[key]
    if outcome.fate != "equivalent":
        return None
    if key == "precision.weights" and precision.weights == "half":
        if output.keeps_trainer_script and output.engine is None:
            return Outcome("exact", "the train script", "it loads the model in 16 bits")
        note = "the source updates 16-bit weights, which lose small updates; the output keeps fp32 weights"
        return Outcome("changed", outcome.target, note)
    if key == "precision.dynamic_scale" and precision.has_harmful_scale():
        note = f"the source's loss scale is fixed at {precision.loss_scale:g}, and the output's is dynamic"
        return Outcome("changed", outcome.target, note)
    return None


def _outcome_of_role(setting: Setting, output: Output) -> Outcome:
    own, target = setting.note, output.target
    data_input = next((name for name in (DATA_INPUT, "DATA_PATH") if name in output.inputs), None)
    match setting.role:
        case "inert":
            return Outcome("inert", None, setting.note)
        case "unknown":
            return Outcome("unknown", None, setting.note)
        case "default":
            return Outcome("exact", None, setting.note)
        case "training":
            return Outcome("changed", None, own or f"affects training, and is not carried over to {target}")
        case "model":
            return Outcome("changed", None, own or f"changes the model, and is not carried over to {target}")
        case "own" | "alters" | "unread" if keeps_own_code(output, setting):
            return Outcome("exact", OWN_MODEL, "it is a required input of the converted job")
        case "alters":
            return Outcome("changed", None, f"{own}, and the {target} job does not run it")
        case "unread":
            return Outcome("manual", None, f"{own}; it is not carried over, and was not compared")
        case "own":
            return Outcome(
                "changed", None, own or f"part of your own code, which the {target} job does not run"
            )
        case "data" if orders_by_itself(setting):
            return Outcome(
                "changed", None, f"the {target} job shuffles its samples, regardless of their length"
            )
        case "data" if output.reading.is_run_by_front_end and not (data_input and is_place(setting.name)):
            return Outcome("changed", None, f"the front end prepares the data, and the {target} job does not")
        case "data" | "outside" if data_input and is_about_data(setting):
            return Outcome("exact", data_input, "the data is a required input of the converted job")
        case "speed":
            return Outcome(
                "equivalent", None, own or "not carried over; speed, memory or rounding may differ"
            )
    return Outcome("manual", None, own or f"{setting.topic or 'this'} is outside the {target} config")


def leftover_comments(output: Output) -> list[str]:
    """Comment lines that keep what the files do not carry. Call it once every outcome is recorded."""
    rows = build_ledger(output)
    lines = []
    for fate, heading in (
        ("changed", "Training differs from the source here:"),
        ("unknown", f"Not known to {output.reading.dialect}, so not translated:"),
        ("manual", "Left for you to carry over:"),
    ):
        chosen = [row for row in rows if row.fate == fate]
        lines += ["#", f"# {heading}"] if chosen else []
        for row in chosen:
            text = row.setting if row.value is True else f"{row.setting} {shown_value(row.value)}"
            lines += comment(text if row.routine else f"{text}: {row.note}", indent="  ")
    return lines[1:]


def shown_value(value: Any) -> str:
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return " ".join(value)
    return "?" if value is None else str(value)


def plain(value: Any, depth: int = 0) -> Any:
    """`value` as JSON can hold it. What is unknown becomes None."""
    if isinstance(value, Unknown) or depth > _MAX_SHOWN_DEPTH:
        return None
    if isinstance(value, dict):
        return {str(key): plain(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple | set):
        return [plain(item, depth + 1) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if value is None or isinstance(value, bool | int | float | str):
        return value
    from cfgx.syntax.python.values import render

    return render(value)
