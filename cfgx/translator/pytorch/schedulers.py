"""The scheduler that a script builds: a library's class, or a LambdaLR over an emitted curve."""

from __future__ import annotations

import ast
from typing import TYPE_CHECKING, Any

from cfgx.base.values import Table, Unknown
from cfgx.frameworks.torch import CHAINED_COSINE_OVERSHOOTS
from cfgx.schemas.key_types import PlanKey
from cfgx.syntax.python.values import MISSING, Attribute, Call, Function, Item, Symbol, render, settle, walk
from cfgx.translator.arithmetic import compute
from cfgx.translator.draft import Draft
from cfgx.translator.pytorch import curve_code, generated
from cfgx.translator.pytorch.arguments import CallArguments
from cfgx.translator.pytorch.curves import CURVES, Curve
from cfgx.translator.pytorch.native import encode, encode_constructor
from cfgx.translator.pytorch.pure_source import pure_source

if TYPE_CHECKING:
    from cfgx.syntax.python import PythonRun

_OWNER_PREFIXES = {
    "deepspeed": "deepspeed.runtime.lr_schedules.",
    "torch": "torch.optim.lr_scheduler.",
    "transformers": "transformers.",
    "colossalai": "",
}
_CORNERS: tuple[PlanKey, ...] = (
    "schedule.warmup_start",
    "schedule.warmup_end",
    "schedule.decay_start",
    "schedule.decay_end",
)


def read_scheduler(draft: Draft, value: Any, ticks_per_step: Any = 1, by_epoch: bool = False) -> Any:
    """Put the schedule that `value` builds (None: there is none), and return it for the smoke driver.

    `ticks_per_step` is how often the script steps the scheduler for each optimizer step.
    """
    if value is None:
        none = draft.default("scheduler", "none", "the script builds no scheduler")
        draft.put("schedule.warmup", "none", none)
        draft.put("schedule.decay", "constant", none)
        return None
    native = _read_call(draft, value) if isinstance(value, Call) else None
    if native is None:
        unknown = settle(value)
        return encode(
            _give_up(draft, unknown if isinstance(unknown, Unknown) else Unknown("it is not a scheduler"))
        )
    schedule = draft.plan.schedule
    if schedule.decay is not None and (schedule.warmup, schedule.decay) != ("none", "constant"):
        if by_epoch:
            draft.put(
                "schedule.hold",
                Unknown(
                    "the scheduler is stepped once per epoch, whose length depends on the size of the "
                    "dataset",
                    value.position,
                ),
            )
        elif isinstance(ticks_per_step, Unknown) or ticks_per_step != 1:
            _speed_up(draft, ticks_per_step, value)
    return native


def _plain_factory(call: Call) -> Call:
    """`get_scheduler` with its name as a string. Diffusers' copy draws the same four usual curves."""
    name = call.argument(0, "name")
    if isinstance(name, Call) and name.method == "SchedulerType" and name.args:
        name = name.args[0]
    usual = isinstance(name, str) and name in ("constant", "constant_with_warmup", "linear", "cosine")
    copied = (
        call.name.startswith("diffusers.")
        and usual
        and len(call.args) < 3
        and "num_cycles" not in call.kwargs
    )
    keywords = Table(call.kwargs.position)
    for key, value in call.kwargs.items():
        keywords.put(key, name if key == "name" else value, call.kwargs.where(key))
    callee = Symbol("transformers.get_scheduler") if copied else call.callee
    plain = Call(callee, (name, *call.args[1:]) if call.args else (), keywords, call.position, call.node)
    plain.spread = call.spread
    return plain


def set_by_hand(run: PythonRun) -> Unknown | None:
    """Evidence that a script which hands its framework no scheduler changes the rate all the same."""
    for store in run.stores:
        if isinstance(store.target, Item) and isinstance(store.target.key, str) and store.target.key == "lr":
            return Unknown("the script sets the learning rate itself", store.position)
    for call in run.calls:
        if "lr_scheduler." in call.name or (call.name.partition(".")[0], call.method) in CURVES:
            return Unknown(f"the script steps its own {call.method}", call.position)
    return None


def report_overridden_rate(draft: Draft, run: PythonRun) -> None:
    """A loop that assigns the rate overrules the schedule that was read."""
    if draft.plan.schedule.decay is None:
        return
    for store in run.stores:
        is_rate = (
            isinstance(store.target, Item) and isinstance(store.target.key, str) and store.target.key == "lr"
        )
        # A rate that is set once, as after a checkpoint is loaded, lies in no loop but that over the groups.
        repeats = [loop for loop in store.loops if not _is_of_groups(loop.iterable)]
        of_groups = _is_of_groups(store.target) or len(repeats) < len(store.loops)
        if is_rate and repeats and of_groups:
            note = "the loop sets the learning rate itself, which overrides the scheduler"
            hint = "Keep only one of the two."
            draft.depart("param_groups lr", settle(store.value), store.position, "rate-set-twice", note, hint)


def report_early_tick(draft: Draft, tick: Call) -> None:
    name = "scheduler.step() before optimizer.step()"
    note = "the schedule runs one step ahead of what is written"
    draft.depart(
        name, True, tick.position, "scheduler-first", note, "Step the scheduler after the optimizer."
    )


def _is_of_groups(value: Any) -> bool:
    return any(isinstance(part, Attribute) and part.name == "param_groups" for part in walk(value))


def _read_call(draft: Draft, call: Call) -> Any:
    call = _plain_factory(call) if call.method == "get_scheduler" else call
    package = call.name.partition(".")[0]
    if package not in _OWNER_PREFIXES:
        return None
    if call.method == "LambdaLR":
        return _read_lambda(draft, call, call.argument(2 if package == "colossalai" else 1, "lr_lambda"))
    table = "colossalai" if package == "colossalai" else "torch"
    arguments = CallArguments.of_call(draft, call, table, _OWNER_PREFIXES[package] + call.method)
    curve = Curve(draft, draft.state(call.method, call.name, call.position), arguments)
    if (package, call.method) in CURVES:
        CURVES[package, call.method](curve)
    else:
        curve.give_up(f"cfgx cannot translate {call.method}")
    native = encode_constructor(call)
    if curve.needs_older_torch:
        native = {**native, "before_torch": CHAINED_COSINE_OVERSHOOTS.since}
    if call.method == "get_scheduler" and call.args:
        # Its optimizer comes second, so all that follows is passed by name.
        native = {
            **native,
            "args": [],
            "kwargs": {name: encode(s.value) for name, s in arguments.stated.items()},
        }
    return native


def _read_lambda(draft: Draft, call: Call, factor: Any) -> Any:
    if not isinstance(factor, Function):
        return None
    source = pure_source(factor)
    if not _read_emitted(draft, factor):
        chosen = draft.state("LambdaLR", render(factor), call.position)
        unknown = Unknown("the schedule is a function of the script's own", factor.position)
        draft.put("schedule.warmup", unknown, chosen)
        draft.put("schedule.decay", unknown, chosen)
        if source is None:
            return encode(unknown)
    return (
        {"call": "torch.optim.lr_scheduler.LambdaLR", "source": source}
        if source
        else encode(Unknown("the schedule has required inputs"))
    )


def _read_emitted(draft: Draft, factor: Function) -> bool:
    ramped = factor.closure.lookup("BATCH_RAMP") is not MISSING
    if not generated.is_rate_factor(factor.node, ramped=ramped):
        return False
    if ramped and not generated.is_unedited_function(factor.closure.lookup("full_batches"), "full_batches"):
        return False
    function = factor.closure.lookup(curve_code.FUNCTION)
    if not isinstance(function, Function):
        return False
    names = (node.id for node in ast.walk(function.node) if isinstance(node, ast.Name))
    constants = Table()
    for name in names:
        if (value := function.closure.lookup(name)) is not MISSING:
            constants.put(name, value, function.position)
    # The factor multiplies the optimizer's rate, so the curve holds only if that is the same constant.
    peak, rate = settle(constants.get(curve_code.PEAK)), draft.get("optimizer.lr")
    if (
        isinstance(peak, Unknown)
        or isinstance(rate, Unknown)
        or peak == rate
        or draft.origins["optimizer.lr"].kind == "given"
    ):
        return curve_code.read_curve(draft, function, constants)
    return False


def _give_up(draft: Draft, unknown: Unknown) -> Unknown:
    draft.put("schedule.warmup", unknown)
    draft.put("schedule.decay", unknown)
    return unknown


def _speed_up(draft: Draft, ticks: Any, call: Call) -> None:
    """Stepped after each micro-batch, the scheduler has ticked `ticks - 1` times by the first update."""
    schedule = draft.plan.schedule
    if schedule.warmup == "log" or schedule.decay in ("inverse-sqrt", "staircase", "milestones"):
        _give_up(
            draft,
            Unknown(
                "cfgx cannot translate this scheduler when it is stepped for each micro-batch", call.position
            ),
        )
        return
    for key in _CORNERS:
        if draft.has(key):
            clock = compute(lambda tick, count: (tick - (count - 1)) / count, draft.get(key), ticks)
            draft.put(key, clock, how="the scheduler is stepped for each micro-batch")
