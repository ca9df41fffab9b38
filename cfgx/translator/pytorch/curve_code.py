"""The `learning_rate(step)` function that writers emit, and its recognition by syntax tree."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, get_args

from cfgx.base.values import Unknown
from cfgx.schemas.schedule import DECAYS_TO_A_FLOOR, Decay, Warmup
from cfgx.translator.pytorch.module import Module, whole

if TYPE_CHECKING:
    from cfgx.syntax.python.values import Function
    from cfgx.translator.draft import Draft

FUNCTION = "learning_rate"
PEAK = "LEARNING_RATE"

# The constants that a curve may use, and the field of the schedule that each holds.
_FIELDS = {
    "STEPS_PER_EPOCH": "hold",
    "FIRST_LR": "first_lr",
    "START_LR": "start_lr",
    "WARMUP_START": "warmup_start",
    "WARMUP_END": "warmup_end",
    "DECAY_START": "decay_start",
    "DECAY_END": "decay_end",
    "MIN_LR": "min_lr",
    "LOWEST_LR": "lowest_lr",
    "DECAY_GAIN": "gain",
    "DECAY_POWER": "power",
    "DECAY_FACTOR": "gamma",
    "MILESTONES": "milestones",
    "DECAY_PERIOD": "period",
}
_REMAINING = {
    "linear": "(1 - progress)",
    "cosine": "(1 + math.cos(math.pi * progress)) / 2",
    "polynomial": "max(0, 1 - progress) ** DECAY_POWER",
    "halving": "(2 * 0.5**progress - 1)",
    "sqrt": "(1 - math.sqrt(progress))",
}


class _Shape(NamedTuple):
    """All that decides the function's text. `optional` names the constants that it uses by choice."""

    warmup: str
    decay: str
    runs_on: bool
    optional: frozenset[str]

    def code(self) -> str:
        lines = ["step //= STEPS_PER_EPOCH"] if "STEPS_PER_EPOCH" in self.optional else []
        lines += [*self._warmup(), *map(self._cut_off, self._decay())]
        return "\n".join(f"    {line}" for line in lines)

    def _cut_off(self, line: str) -> str:
        indent, returns, rate = line.partition("return ")
        return f"{indent}return max(LOWEST_LR, {rate})" if returns and "LOWEST_LR" in self.optional else line

    def _warmup(self) -> list[str]:
        if self.warmup == "none":
            return []
        shifted, raised = "WARMUP_START" in self.optional, "START_LR" in self.optional
        done, length = (
            ("(step - WARMUP_START)", "(WARMUP_END - WARMUP_START)") if shifted else ("step", "WARMUP_END")
        )
        share = {
            "linear": f"{done} / {length}",
            "log": f"math.log({done.strip('()')} + 1) / math.log(max(2, {length.strip('()')}))",
            "cosine": f"(1 - math.cos(math.pi * {done} / {length})) / 2",
        }[self.warmup]
        lines = ["if step < WARMUP_START:", "    return FIRST_LR"] if "FIRST_LR" in self.optional else []
        scale = f"START_LR + ({PEAK} - START_LR)" if raised else PEAK
        if not shifted:
            return [*lines, "if step < WARMUP_END:", f"    return {scale} * {share}"]
        return [*lines, "if step < WARMUP_END:", f"    share = {share}", f"    return {scale} * share"]

    def _decay(self) -> list[str]:
        if self.decay == "constant":
            return [f"return {PEAK}"]
        if self.decay == "milestones":
            return [f"return {PEAK} * DECAY_FACTOR ** sum(step >= milestone for milestone in MILESTONES)"]
        own_start = "DECAY_START" in self.optional
        start = "DECAY_START" if own_start else "WARMUP_END" if self.warmup != "none" else ""
        done, length = (f"(step - {start})", f"(DECAY_END - {start})") if start else ("step", "DECAY_END")
        lines = ["if step < DECAY_START:", f"    return {PEAK}"] if own_start else []
        if self.decay == "staircase":
            return [*lines, f"return {PEAK} * DECAY_FACTOR ** ({done} // DECAY_PERIOD)"]
        if self.decay == "inverse-sqrt":
            lines += [] if self.runs_on else ["if step > DECAY_END:", "    return MIN_LR"]
            return [*lines, f"return max(MIN_LR, {PEAK} * math.sqrt({start or 0} / step))"]
        lines += [] if self.runs_on else ["if step >= DECAY_END:", "    return MIN_LR"]
        gain = " * DECAY_GAIN" if "DECAY_GAIN" in self.optional else ""
        return [
            *lines,
            f"progress = {done} / {length}",
            f"return MIN_LR + ({PEAK} - MIN_LR){gain} * {_REMAINING[self.decay]}",
        ]

    def constants(self) -> list[str]:
        code = self.code()
        return [name for name in _FIELDS if name in code]


def is_writable(module: Module) -> bool:
    """Whether the curve's shape is known. Unknown numbers in it become required inputs."""
    schedule = module.output.plan.schedule
    return (
        schedule.warmup is not None
        and schedule.decay is not None
        and not module.output.reading.is_unknown("schedule.milestones")
    )


def write_curve(module: Module) -> None:
    """Add the schedule's constants and `learning_rate(step)`. The module must define LEARNING_RATE."""
    output, schedule = module.output, module.output.plan.schedule

    def differs(field: str, usual: object) -> bool:
        value = getattr(schedule, field)
        return output.reading.is_unknown(f"schedule.{field}") or value not in (None, usual)

    warms = schedule.warmup != "none"
    delayed = output.reading.is_unknown("schedule.warmup_start") or (schedule.warmup_start or 0) > 0
    chosen = {
        "STEPS_PER_EPOCH": differs("hold", 1),
        "FIRST_LR": warms and delayed,
        "START_LR": warms and differs("start_lr", 0),
        "WARMUP_START": warms and differs("warmup_start", 0),
        "DECAY_START": differs("decay_start", schedule.warmup_end if warms else 0),
        "LOWEST_LR": differs("lowest_lr", 0),
        "DECAY_GAIN": differs("gain", 1),
    }
    endless = schedule.decay == "inverse-sqrt" and not differs("decay_end", None)
    runs_on = endless or bool(
        schedule.runs_on and (schedule.decay in DECAYS_TO_A_FLOOR or schedule.decay == "inverse-sqrt")
    )
    optional = frozenset(name for name, used in chosen.items() if used)
    shape = _Shape(schedule.warmup or "none", schedule.decay or "constant", runs_on, optional)
    output.exact("schedule", f"{FUNCTION}()")
    if output.plan.optimizer.lr == 0:
        note = f"the scheduler divides by {PEAK}, which is 0; give --set optimizer.lr=RATE"
        output.changed(("schedule", "optimizer.lr"), f"{FUNCTION}()", note)
    for name in shape.constants():
        _write_constant(module, name)
    if "math." in shape.code():
        module.imports("math")
    module.block(
        f'def {FUNCTION}(step):\n    """The rate once `step` optimizer steps are done."""\n{shape.code()}'
    )


def _write_constant(module: Module, name: str) -> None:
    output, field = module.output, _FIELDS[name]
    if field == "first_lr" and "schedule.first_lr" not in output.reading.origins:
        field = "start_lr"
    value = output.plan.get(f"schedule.{field}")
    if output.reading.is_unknown(f"schedule.{field}"):
        module.setting(name, f"schedule.{field}", kind=int if field == "hold" else float)
    elif field == "milestones":
        module.constant(name, [whole(milestone) for milestone in value or ()])
    elif field in ("warmup_start", "warmup_end", "decay_start", "decay_end", "period"):
        module.constant(name, whole(value or 0))
    else:
        module.constant(name, 0.0 if value is None else value)


def read_curve(draft: Draft, function: Function, constants: Mapping[str, Any]) -> bool:
    """Put the schedule of an emitted `learning_rate`, given its module's globals. False once it is edited."""
    shape = _recognise(function.node)
    if shape is None or any(name not in constants for name in (PEAK, *shape.constants())):
        return False
    from cfgx.syntax.python.values import settle

    curve = draft.state(f"{function.name}()", f"{shape.warmup} warm-up, {shape.decay}", function.position)
    draft.put("schedule.warmup", shape.warmup, curve)
    draft.put("schedule.decay", shape.decay, curve)
    if shape.runs_on:
        draft.put("schedule.runs_on", True, curve)
    positions = getattr(constants, "positions", {})
    for name in shape.constants():
        setting = draft.state(name, settle(constants[name]), positions.get(name))
        draft.take(f"schedule.{_FIELDS[name]}", setting)
    if "DECAY_START" not in shape.constants() and shape.decay not in ("constant", "milestones"):
        start = 0 if shape.warmup == "none" else draft.get("schedule.warmup_end")
        draft.put("schedule.decay_start", start, curve, how="the end of warm-up")
    peak, rate = settle(constants[PEAK]), draft.get("optimizer.lr")
    if not isinstance(peak, Unknown) and peak != rate and draft.origins.get("optimizer.lr") is not None:
        draft.put("optimizer.lr", peak, draft.state(PEAK, peak, positions.get(PEAK)))
    return True


def _recognise(node: ast.FunctionDef | ast.Lambda) -> _Shape | None:
    if not isinstance(node, ast.FunctionDef) or node.decorator_list or ast.unparse(node.args) != "step":
        return None
    body = node.body[1:] if ast.get_docstring(node) is not None else node.body
    names = frozenset(part.id for part in ast.walk(node) if isinstance(part, ast.Name))
    wanted = [ast.dump(statement) for statement in body]
    for warmup in get_args(Warmup):
        for decay in get_args(Decay):
            for runs_on in (False, True):
                shape = _Shape(warmup, decay, runs_on, names)
                if set(shape.constants()) == names & _FIELDS.keys() and _dump(shape.code()) == wanted:
                    return shape
    return None


def _dump(code: str) -> list[str]:
    (function,) = ast.parse(f"def f():\n{code}").body
    assert isinstance(function, ast.FunctionDef)
    return [ast.dump(statement) for statement in function.body]
