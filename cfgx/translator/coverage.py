"""Which parts of a job it states, and where two jobs differ in what cfgx compares only as text."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from cfgx.base.values import Unknown
from cfgx.job.launch import Launch
from cfgx.schemas.parts import PARTS, Coverage, Part
from cfgx.schemas.plan_keys import weight
from cfgx.translator.argument_names import is_place, names_data, part_of
from cfgx.translator.comparison import NOT_SET, describes_model, same_text, spelled
from cfgx.translator.data import MASKS, is_megatron_data
from cfgx.translator.data_comparison import compare_data
from cfgx.translator.difference import Difference
from cfgx.translator.ledger import plain
from cfgx.translator.objective import ENGINES
from cfgx.translator.own_code import OwnCode, launch_beside, own_flags, own_launch, own_source
from cfgx.translator.provenance import CHOOSE_THE_MODEL, edited_code, program_changes
from cfgx.translator.reading import Reading, Setting
from cfgx.translator.resuming import is_same_folder, other_run
from cfgx.translator.script_hooks import callback_code, label_code
from cfgx.translator.starting_weights import IN_THE_SCRIPT, MODEL_INPUT, starting_weights
from cfgx.translator.unread import LOOP, SCRIPT

_READ_BY_FRAMEWORK = ("megatron", "huggingface", "paddle")
_EDITED = "this code differs from what cfgx writes, and cfgx did not read what it does"
_OWN = "it belongs to the train script's own code, which cfgx does not follow"


class PartsCompared(NamedTuple):
    covered: dict[Part, Coverage]
    stating: tuple[set[Part], set[Part]]
    """The parts that each side states."""
    differences: list[Difference]
    """Those in the data, the starting state, and the scripts' own arguments and code."""


class _Side:
    """What one job says in text that the Plan does not hold."""

    def __init__(self, reading: Reading) -> None:
        self.reading = reading
        self.start = starting_weights(reading)
        self.unread = {each.name: each for each in reading.settings if each.role in ("alters", "unread")}
        self.is_written = bool(reading.native.get("module"))
        self.launch = own_launch(reading.job) or (launch_beside(reading.job) if self.is_written else None)
        self.has_own_program = not self.is_written and not reading.native.get("written_program")
        source = own_source(reading.job) if self.has_own_program else None
        self.code = OwnCode(source) if source else None
        self.loss = self.code.loss() if self.code else {}
        self.texts: dict[Part, dict[str, object]] = {part: {} for part in PARTS}
        read = {os.path.basename(each.position.path) for each in reading.settings if each.position}
        for name, value in self._own_arguments():
            if (part := part_of(name)) and os.path.basename(str(value)) not in read:
                self.texts[part][name] = value
        for setting in reading.settings:
            is_data = setting.role == "data" or _describes_data(setting)
            if is_data or (setting.role == "outside" and setting.topic in ("state", "weights")):
                parts: dict[str, Part] = {"state": "state", "weights": "model"}
                self.texts[parts.get(setting.topic, "data")][spelled(setting)] = setting.value
        if self.start is not None:
            self.texts["state"][spelled(self.start)] = self.start.value

    @property
    def program(self) -> str:
        return os.path.basename(self.launch.script.shown) if self.launch else ""

    def starts_anew(self) -> bool:
        """Whether it certainly builds its model with new weights."""
        has_state = self.start is not None or self.texts["state"] or other_run(self.reading)
        if has_state or not describes_model(self.reading):
            return False
        if self.is_written:
            text = self.reading.job.source.text
            return "def build_model(" in text and MODEL_INPUT not in text
        return self.reading.dialect in ("megatron", "huggingface")

    def _own_arguments(self) -> Iterator[tuple[str, object]]:
        for setting in self.reading.settings:
            if setting.is_own and setting.role == "outside" and not setting.keys:
                yield spelled(setting), setting.value
        if self.launch is not None and not self.is_written and self.reading.dialect not in _READ_BY_FRAMEWORK:
            yield from own_flags(self.launch).items()

    def stated(self) -> set[Part]:
        plan = self.reading.plan
        given = {
            part
            for part, texts in self.texts.items()
            for name, value in texts.items()
            if not isinstance(value, Unknown) and (part != "data" or names_data(name))
        }
        states: dict[Part, bool] = {
            "recipe": True,
            "model": describes_model(self.reading) or "model" in given,
            "objective": plan.objective.kind is not None or bool(self.loss),
            "data": "data" in given or _gives_data(self.reading, self.is_written),
            "state": "state" in given,
            "launch": self.launch is not None,
        }
        return {part for part in PARTS if states[part]}


def _describes_data(setting: Setting) -> bool:
    """Whether it feeds only the Plan's account of which samples are trained on."""
    keys = (
        key.startswith("data.") and key not in MASKS and weight(key) == "training" for key in setting.keys
    )
    return setting.stated and bool(setting.keys) and all(keys)


def _gives_data(reading: Reading, is_written: bool) -> bool:
    """Whether it has data of which no setting tells."""
    return reading.plan.data.kind == "mock" or (
        is_written and "data.kind" in reading.origins and not is_megatron_data(reading.plan)
    )


def compare_parts(
    left: Reading, right: Reading, *, executes: bool = False, continues: bool = False
) -> PartsCompared:
    """With `executes`, a smoke run trains with the edited code of a written job, and so compares it.

    With `continues`, `right` starts from a checkpoint of `left`, whatever their text says that they load.
    """
    a, b = _Side(left), _Side(right)
    stating = a.stated(), b.stated()
    is_in_plan = is_megatron_data(left.plan) and is_megatron_data(right.plan)
    if is_in_plan:  # a path that is only a variable names no data, but the split and the seed still count
        stating = stating[0] | {"data"}, stating[1] | {"data"}
    both = stating[0] & stating[1]
    found: dict[Part, list[Difference]] = {part: [] for part in PARTS}
    is_same_program = left.dialect == right.dialect and not a.is_written and not b.is_written
    have_scripts = all(
        side.launch and not side.is_written and side.reading.dialect != "megatron" for side in (a, b)
    )
    if (is_same_program and left.dialect in _READ_BY_FRAMEWORK) or have_scripts:
        found["recipe"] = _apart(a.texts["recipe"], b.texts["recipe"], _OWN)
    described = [describes_model(left), describes_model(right)]
    if ("model" in both and not all(described)) or (
        is_same_program and all(s.texts["model"] for s in (a, b))
    ):
        found["model"] = _apart(
            a.texts["model"],
            b.texts["model"],
            "the jobs give the names of their models, but not the architectures",
        )
    if "data" in both:
        found["data"] = [] if is_in_plan else _compare_data(a, b)
    elif is_same_program:
        found["data"] = [each for each in _compare_data(a, b) if not names_data(each.key)]
    if "state" in both:
        found["state"] = _compare_state(a, b)
    elif _loses_start(a, b) or _loses_start(b, a):
        starts = [plain(side.start.value) if side.start else "new weights" for side in (a, b)]
        note = "starting from trained weights was found in only one of the jobs"
        found["state"] = [Difference("starting weights", starts[0], starts[1], "training", False, note)]
    found["state"] += _compare_resumes(a, b)
    if continues:
        found["state"], stating = [], (stating[0] | {"state"}, stating[1] | {"state"})
    if a.launch is not None and b.launch is not None:
        found["launch"] = _compare_launches(a.launch, b.launch)
    unread = [
        *_compare_front_ends(a, b),
        *_compare_unread(a, b),
        *_compare_edits(left, right, executes),
        *_compare_programs(left, right),
    ]
    for part, difference in (*unread, *_compare_code(a, b)):
        found[part].append(difference)
    covered: dict[Part, Coverage] = dict.fromkeys(PARTS, "not-stated")
    doubted = {part for part, _ in unread} | {part for part in PARTS if part == "state" and found[part]}
    for part in both | doubted:
        in_plan = compare_data(left, right) if part == "data" else ()
        is_open = part not in ("recipe", "launch") and not all(
            each.certain for each in (*found[part], *in_plan)
        )
        covered[part] = "not-compared" if is_open else "compared"
    by_key = {each.key: each for part in PARTS for each in found[part]}
    return PartsCompared(covered, stating, list(by_key.values()))


def _apart(a: Mapping[str, object], b: Mapping[str, object], note: str) -> list[Difference]:
    """Text that differs, and may still mean the same."""
    return [
        Difference(name, plain(a.get(name, NOT_SET)), plain(b.get(name, NOT_SET)), "training", False, note)
        for name in {**a, **b}
        if not same_text(a.get(name, NOT_SET), b.get(name, NOT_SET))
    ]


def _compare_state(a: _Side, b: _Side) -> list[Difference]:
    texts = dict(a.texts["state"]), dict(b.texts["state"])
    if a.start and b.start and same_text(a.start.value, b.start.value):  # under whichever names
        del texts[0][spelled(a.start)], texts[1][spelled(b.start)]
    return _apart(*texts, "cfgx does not open the checkpoints")


def _compare_resumes(a: _Side, b: _Side) -> list[Difference]:
    """Where a job goes on from another run's checkpoint, and the other job does not load that one."""
    runs = [other_run(side.reading) for side in (a, b)]
    loads = [side.reading.plan.checkpoint.load for side in (a, b)]
    values = [load or (run and plain(run.value)) for load, run in zip(loads, runs, strict=True)]
    if not any(runs) or is_same_folder(*loads):
        return []
    if all(runs) and not all(isinstance(run.value, str) for run in runs if run):
        return []  # a variable may name the same one
    if all(runs) and values[0] == values[1]:
        return []
    run, other = (runs[0], b) if runs[0] else (runs[1], a)
    is_lost = run is not None and run.loads == "run" and other.starts_anew()
    note = "cannot confirm that the jobs resume from the same checkpoint"
    left, right = (value or NOT_SET for value in values)
    return [Difference("checkpoint.load", left, right, "training", is_lost, note)]


def _compare_data(a: _Side, b: _Side) -> list[Difference]:
    texts = a.texts["data"], b.texts["data"]
    if a.reading.dialect != b.reading.dialect:
        places = [{str(plain(v)) for name, v in each.items() if is_place(name)} for each in texts]
        return [] if places[0] and places[0] == places[1] else _apart(*texts, "the data is compared as text")
    known = {spelled(each) for side in (a, b) for each in side.reading.settings if each.role == "data"}
    if not all("tokenizer_type" in each for each in texts):  # a program may choose its own
        known.discard("tokenizer_type")
    return [
        each._replace(certain=True, note="")
        if each.key in known and not is_place(each.key) and None not in (each.left, each.right)
        else each
        for each in _apart(*texts, "the data is compared as text")
    ]


def _compare_code(a: _Side, b: _Side) -> Iterator[tuple[Part, Difference]]:
    if a.code is not None and b.code is not None:
        models, modules = (a.code.model(), b.code.model()), (a.code.modules(), b.code.modules())
        yield from _code_apart("objective", "loss code", a.loss, b.loss)
        yield from _code_apart("model", "frozen weights", a.code.trained_weights(), b.code.trained_weights())
        if a.reading.dialect == b.reading.dialect:
            labels = label_code(a.code, a.reading.job.files), label_code(b.code, b.reading.job.files)
            yield from _code_apart("objective", "label code", *labels)
            yield from _code_apart("recipe", "callbacks", callback_code(a.code), callback_code(b.code))
        if all(models):
            yield from _code_apart("model", "model code", *models)
        for name in sorted(modules[0].keys() & modules[1].keys()):
            if modules[0][name] != modules[1][name]:
                yield "model", Difference(f"class {name}", "its code", "other code", "model", False, _OWN)
        return
    kinds = [side.reading.plan.objective.kind for side in (a, b)]
    if any(side.loss and kind is None for side, kind in zip((a, b), kinds, strict=True)) and any(kinds):
        losses = ({"": str(kind)} if kind else side.loss for side, kind in zip((a, b), kinds, strict=True))
        yield from _code_apart("objective", "loss code", *losses)
    programs = [side.launch.script.shown for side in (a, b) if side.launch and side.has_own_program]
    names = [os.path.basename(program) for program in programs]
    if (
        a.reading.dialect == b.reading.dialect
        and len(set(names)) == 2
        and all(n.endswith(".py") for n in names)
    ):
        note = "the programs differ, and at least one of them was not found"
        yield "objective", Difference("program", names[0], names[1], "training", False, note)


def _compare_front_ends(a: _Side, b: _Side) -> Iterator[tuple[Part, Difference]]:
    """Each has defaults of its own for templates, masks and adapters, which no setting shows."""
    fronts = [side.reading.dialect_job.front_end for side in (a, b)]
    names = [front.title if front else NOT_SET for front in fronts]
    if names[0] != names[1] and all(front or side.launch for front, side in zip(fronts, (a, b), strict=True)):
        note = "the programs prepare the data and the loss in their own ways, which are not compared"
        yield "objective", Difference("front end", names[0], names[1], "training", False, note)


def _loses_start(owner: _Side, other: _Side) -> bool:
    if owner.start is None or not other.starts_anew():
        return False
    return owner.start.name != IN_THE_SCRIPT or not _runs_code_of(owner, other)


def _compare_unread(a: _Side, b: _Side) -> Iterator[tuple[Part, Difference]]:
    for name, setting in (b.unread | a.unread).items():
        values = [plain(side.unread[name].value) if name in side.unread else NOT_SET for side in (a, b)]
        owner, other = (a, b) if name in a.unread else (b, a)
        if values[0] != values[1] and not (name.startswith(SCRIPT) and _runs_code_of(owner, other)):
            difference = Difference(name, values[0], values[1], "training", False, setting.note)
            if setting.topic in (LOOP, "state"):
                yield "recipe" if setting.topic == LOOP else "state", difference
                continue
            if setting.topic != "loss":
                yield "model", difference
            if setting.topic != "model":
                yield "objective", difference


def _runs_code_of(owner: _Side, other: _Side) -> bool:
    """Whether `other` starts the same script, or is handed the model that the script builds."""
    if other.is_written or (other.reading.dialect == "huggingface" != owner.reading.dialect):
        return owner.reading.dialect in ENGINES and owner.reading.job.model is None and other.code is None
    is_alike = owner.reading.dialect == other.reading.dialect and other.code is None
    return is_alike and owner.program in ("", other.program)


def _compare_edits(left: Reading, right: Reading, executes: bool) -> Iterator[tuple[Part, Difference]]:
    """The Plan of a written job holds for cfgx's own code. What an edit does is not read."""
    a, b = edited_code(left), edited_code(right)
    for name in a | b:
        if a.get(name) != b.get(name) and (not executes or name in CHOOSE_THE_MODEL):
            ours, theirs = ("edited" if name in side else "not edited" for side in (a, b))
            difference = Difference(name, ours, theirs, "training", False, _EDITED)
            yield "model", difference
            if name not in CHOOSE_THE_MODEL:
                yield "objective", difference


def _compare_programs(left: Reading, right: Reading) -> Iterator[tuple[Part, Difference]]:
    """An edit to a written train.py may change anything. Two fillings of a function compare as text."""
    a, b = program_changes(left), program_changes(right)
    for name in a.edits | b.edits:
        if a.edits.get(name) != b.edits.get(name):
            ours, theirs = ("edited" if name in side.edits else "not edited" for side in (a, b))
            difference = Difference(f"train.py: {name}", ours, theirs, "training", False, _EDITED)
            yield from ((part, difference) for part in ("model", "objective", "data"))
    for name in sorted(a.fillings.keys() & b.fillings.keys()):
        if a.fillings[name] != b.fillings[name]:
            difference = Difference(f"train.py: {name}", "its code", "other code", "training", False, _OWN)
            yield "model" if name == "build_model" else "data", difference


def _code_apart(
    part: Part, name: str, a: Mapping[str, str], b: Mapping[str, str]
) -> Iterator[tuple[Part, Difference]]:
    if a.keys() != b.keys():
        left, right = (
            "; ".join(text for shape, text in ours.items() if shape not in theirs) or "none"
            for ours, theirs in ((a, b), (b, a))
        )
        yield part, Difference(name, left, right, "training", False, _OWN)


def _compare_launches(a: Launch, b: Launch) -> list[Difference]:
    """The launcher and its variables, which are no difference in training. The ranks are the Plan's."""
    ours, theirs = (
        {"launcher": each.launcher, **{f"${name}": word.shown for name, word in each.environment.items()}}
        for each in (a, b)
    )
    return [each._replace(weight="layout") for each in _apart(ours, theirs, "of the launch")]
