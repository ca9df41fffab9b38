"""What the script does itself: the scheduler's pace, clipping, recompute and the seed."""

from __future__ import annotations

import re
from typing import Any

from cfgx.base.patterns import lazy_pattern
from cfgx.base.values import Unknown
from cfgx.frameworks.colossalai import LAUNCHERS
from cfgx.syntax.python import PythonRun
from cfgx.syntax.python.tracing import (
    agreed,
    calls_in,
    exclude,
    guards_beyond,
    leaves,
    receiver,
    terms,
    undecided,
)
from cfgx.syntax.python.values import Attribute, Call, Function, Item, Operation, same, settle
from cfgx.translator.arithmetic import compute
from cfgx.translator.colossalai.driver_input import BoosterInput
from cfgx.translator.colossalai.layout import DDP, FSDP, HYBRID, MOE
from cfgx.translator.colossalai.loop import Update
from cfgx.translator.colossalai.sites import ELSEWHERE, Site, library_calls
from cfgx.translator.draft import Draft
from cfgx.translator.pytorch.accumulation import period_of
from cfgx.translator.pytorch.arguments import bind
from cfgx.translator.pytorch.schedulers import (
    read_scheduler,
    report_early_tick,
    report_overridden_rate,
    set_by_hand,
)

_DEFAULT_SEED = 1024
_RECOMPUTE_CALLS = (
    "gradient_checkpointing_enable",
    "enable_gradient_checkpointing",
    "set_grad_checkpoint",
    "set_grad_checkpointing",
)
_RECOMPUTE_NAMES = ("gradient_checkpointing", "use_gradient_checkpointing", "checkpoint")
_SCHEDULER = lazy_pattern(r"LR$|[Ss]chedul|Warm")


def read_schedule(draft: Draft, run: PythonRun, site: Site, update: Update | Unknown) -> BoosterInput:
    scheduler = site.scheduler if site.scheduler is not None else _unboosted_scheduler(run, site)
    if scheduler is None or isinstance(scheduler, Unknown):
        return {"scheduler": read_scheduler(draft, scheduler), "scheduler_per_micro_batch": False}
    ticks, by_epoch = _pace(draft, run, site._replace(scheduler=scheduler), update)
    if ticks == 0:
        scheduler, ticks = (
            Unknown("the loop never steps the scheduler", getattr(scheduler, "position", None)),
            1,
        )
        draft.report(
            "warning",
            "scheduler-not-stepped",
            scheduler.reason,
            scheduler.position,
            "Call scheduler.step() in the training loop.",
        )
    native = read_scheduler(draft, scheduler, ticks, by_epoch)
    report_overridden_rate(draft, run)
    return {"scheduler": native, "scheduler_per_micro_batch": ticks != 1}


def _unboosted_scheduler(run: PythonRun, site: Site) -> Any:
    if site.optimizer is ELSEWHERE:
        return Unknown("cannot find the code that builds the learning-rate schedule")
    takers = [call for call in run.calls if any(map(site.is_optimizer, (*call.args, *call.kwargs.values())))]
    built = [
        call
        for call in takers
        if _SCHEDULER.search(call.method) and not call.method.startswith(("save", "load"))
    ]
    if len(built) > 1 and exclude(built[0], built[1]):
        return undecided("the scheduler", [guard.test for guard in built[0].guards], built[0].position)
    if built:
        return built[-1]
    stepped = [leaf for call in run.calls if call.method == "step" for leaf in leaves(call.owner)]
    for call in takers:
        if (not call.method or any(call is leaf for leaf in stepped)) and not site.is_optimizer(call):
            return Unknown("a call that takes the optimizer may build a scheduler", call.position)
        foreign = not call.name.startswith(("colossalai.", "torch.")) and call.name.count(".")
        if foreign and re.search(r"(?i)lr|rate|train|fit", call.method):
            return Unknown(f"{call.method} may set the learning rate", call.position)
    return None if site.others else set_by_hand(run)


def _pace(draft: Draft, run: PythonRun, site: Site, update: Update | Unknown) -> tuple[Any, bool]:
    """How often the scheduler is stepped for each optimizer step, or that it is once an epoch."""
    if _stepped_by_hook(run, site):
        return 1, False
    if isinstance(update, Unknown):
        draft.assume(
            "cfgx assumes that the scheduler is stepped once for each optimizer step", update.position
        )
        return 1, False
    step = update.step
    ticks = [
        c
        for c in run.calls
        if c.method == "step" and (site.is_scheduler(c.owner) or (not site.others and "sched" in receiver(c)))
    ]
    inside = [call for call in ticks if call.loops[: len(step.loops)] == step.loops]
    tick = next((call for call in inside if not exclude(call, step)), None)
    if tick is None:
        outside = [call for call in ticks if call.loops and call.loops == step.loops[: len(call.loops)]]
        return (1, True) if outside else (0, False)
    gated = any(
        period_of(guard) == update.gate != 1 or isinstance(period_of(guard), Unknown)
        for guard in guards_beyond(tick, update.passes)
    )
    inner = update.inner if len(tick.loops) > len(step.loops) else 1
    if run.calls.index(tick) < run.calls.index(step):
        report_early_tick(draft, tick)
    return compute(lambda a, b: a * b, 1 if gated else update.gate, inner), False


def _stepped_by_hook(run: PythonRun, site: Site) -> bool:
    for call in run.find("register_step_post_hook"):
        if call.args and isinstance(call.args[0], Function):
            before = len(run.calls)
            run.call(call.args[0])
            if any(made.method == "step" and site.is_scheduler(made.owner) for made in run.calls[before:]):
                return True
    return False


def read_script_clipping(draft: Draft, run: PythonRun, plugin: str | None, update: Update | Unknown) -> Any:
    """Put the limit that the loop clips to, and return it. `plugin` is None where it is not known."""
    own = plugin in (DDP, FSDP)
    if isinstance(update, Unknown):
        if own:
            draft.put("optimizer.clip_norm", update)
        return None
    step = update.step
    near = [c for c in run.calls if c.loops[: len(step.loops)] == step.loops and not exclude(c, step)]
    for cap in (call for call in near if call.method in ("clip_grad_by_value", "clip_grad_value_")):
        draft.mark(draft.state(cap.method, True, cap.position), "training", "gradients are clipped by value")
    call = next(
        (c for c in near if c.method in ("clip_grad_by_norm", "clip_grad_norm_", "clip_grad_norm")), None
    )
    if call is None:
        if own:
            draft.take(
                "optimizer.clip_norm", draft.default("gradient clipping", 0.0, "the loop does not clip")
            )
        return None
    by_torch = call.name.startswith("torch.")
    limit = settle(call.argument(1 if by_torch or call.method == "clip_grad_norm" else 0, "max_norm"))
    if tests := [guard.test for guard in guards_beyond(call, [step]) if not _only_if_positive(guard.test)]:
        limit = undecided("clipping", tests, call.position)
    setting = draft.state(f"{call.method}.max_norm", limit, call.position)
    if plugin is None:
        draft.put(
            "optimizer.clip_norm",
            Unknown("whether the loop's clipping acts depends on the plugin", call.position),
            setting,
        )
        return limit
    plan = draft.plan
    plain = (
        plugin in (HYBRID, MOE) and plan.sharding.stage == 0 and (by_torch or plan.precision.dtype == "fp32")
    )
    if not own and not plain:
        note = "with this plugin, the call has no access to the gradients"
        draft.mark(setting, "inert", note)
        draft.report(
            "warning",
            "clipping-ignored",
            f"{call.method} clips nothing: {note}",
            call.position,
            "Pass max_norm to the plugin.",
        )
        return None
    earlier = draft.get("optimizer.clip_norm") if draft.has("optimizer.clip_norm") else 0
    draft.put("optimizer.clip_norm", compute(lambda a, b: min(a, b) if b else a, limit, earlier), setting)
    if fault := _clipping_fault(draft, call, near, plugin, update):
        draft.mark(setting, "training", fault)
    return limit


def _only_if_positive(test: Any) -> bool:
    return (
        isinstance(test, Operation)
        and test.op in (">", "is not", "!=")
        and isinstance(test.operands[0], Unknown)
    )


def _clipping_fault(draft: Draft, call: Call, near: list[Call], plugin: str, update: Update) -> str:
    plan, by_torch = draft.plan, call.name.startswith("torch.")
    if call.argument(2 if by_torch else 1, "norm_type", 2) != 2 and call.method != "clip_grad_norm":
        return "gradients are clipped by a norm other than L2"
    if by_torch and (plan.precision.loss_scale or 1) != 1 and not any("unscale" in c.method for c in near):
        return "the gradients are clipped while they still carry the loss scale"
    sharded = plugin == FSDP and plan.sharding.stage != 0 and (by_torch or call.method == "clip_grad_by_norm")
    if sharded or (plan.parallel.tensor or 1) * (plan.parallel.pipeline or 1) > 1:
        return "each rank is clipped by the norm of its own shard"
    if update.count != 1 and (len(call.loops) > len(update.step.loops) or guards_beyond(update.step, [call])):
        return "gradients are clipped after every micro-batch"
    return ""


def read_recompute(draft: Draft, run: PythonRun, site: Site) -> bool | None:
    anchor = [site.call] if site.call else []
    calls = [call for call in run.calls if call.method in _RECOMPUTE_CALLS]
    if site.others:
        models = calls_in(site.model)
        calls = [call for call in calls if any(leaf in models for leaf in leaves(call.owner))] or calls
    verdicts = []
    for call in calls:
        tests = [
            g.test for g in guards_beyond(call, anchor) if any(isinstance(t, Unknown) for t in terms(g.test))
        ]
        on = undecided("recompute", tests, call.position) if tests else True
        verdicts.append(draft.state(call.method, on, call.position))
        if on is True:
            break
    for call in calls_in(site.model):
        for name in _RECOMPUTE_NAMES:
            if isinstance(call.kwargs.get(name), bool):
                verdicts.append(draft.state(f"model.{name}", call.kwargs[name], call.position))
    for store in run.stores:
        if (
            isinstance(store.target, Attribute)
            and store.target.name == _RECOMPUTE_NAMES[0]
            and store.value is True
            and not store.guards
        ):
            verdicts.append(draft.state(f"model.{store.target.name}", True, store.position))
    if not verdicts:
        return False
    main = next((setting for setting in verdicts if setting.value is True), verdicts[0])
    draft.put("recompute.mode", compute(lambda on: "full" if on else "none", main.value), main, *verdicts)
    return main.value if isinstance(main.value, bool) else None


def read_changes(draft: Draft, run: PythonRun, site: Site, update: Update | Unknown) -> None:
    if site.call is None:
        return
    from cfgx.translator.pytorch.loop_changes import Load, OwnLoop, read_loop_changes

    models = [*leaves(site.model), *(Item(boost, 0) for boost in site.boosts)]

    def is_model(value: Any) -> bool:
        return any(same(leaf, each) for leaf in leaves(value) for each in models)

    is_whole = bool(run.find("load_optimizer"))
    loads = [call for call in run.find("load_model") if is_model(call.argument(0, "model"))]
    loop = OwnLoop(
        run,
        site.call,
        [] if isinstance(update, Unknown) else update.passes,
        [],  # a test of the step alone makes the accumulation unknown
        is_model,
        [Load(call, call.argument(1, "checkpoint"), is_whole) for call in loads],
        [call.argument(1, "checkpoint") for call in run.find("save_model")],
    )
    read_loop_changes(draft, loop)


def read_seed(draft: Draft, run: PythonRun) -> None:
    launches = library_calls(run, *LAUNCHERS)
    if not launches:
        return
    first = launches[0]
    later = [
        c
        for c in run.calls[run.calls.index(first) :]
        if c.name in ("torch.manual_seed", "transformers.set_seed") and c.args
    ]
    stated = [bind(call, "colossalai", call.method, draft.release).get("seed") for call in launches]
    name = f"{first.method}.seed"
    if stated == [None] * len(stated):
        setting = draft.default(name, _DEFAULT_SEED)
    else:
        seeds = [_DEFAULT_SEED if seed is None else settle(seed) for seed in stated]
        setting = draft.state(
            name, agreed(seeds, Unknown("the launches differ in their seed", first.position)), first.position
        )
    if later and isinstance(later[0].args[0], int):
        draft.take("run.seed", draft.state(later[0].method, later[0].args[0], later[0].position))
        draft.link("run.seed", setting)
    else:
        draft.take("run.seed", setting)
