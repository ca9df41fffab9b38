"""What a script does to its engine, and what its loop does by hand that the engine does already."""

from __future__ import annotations

from typing import Any

from cfgx.base.values import Unknown
from cfgx.schemas.key_types import PlanKey
from cfgx.syntax.python.tracing import exclude, guards_beyond, leaves
from cfgx.syntax.python.values import Attribute, Call, render, same, settle
from cfgx.translator.deepspeed.script import ENGINE, SCHEDULER, DeepSpeedScript
from cfgx.translator.draft import Draft
from cfgx.translator.pytorch.accumulation import loss_divisor, period_of
from cfgx.translator.unread import mark_loop_code

_SETTERS: dict[str, tuple[PlanKey, ...]] = {
    "set_train_batch_size": ("batch.accumulation", "batch.global"),
    "set_train_micro_batch_size": ("batch.micro", "batch.global"),
    "set_gradient_accumulation_boundary": (),
    "set_data_post_process_func": (),
    "set_custom_curriculum_learning_schedule": (),
}
_PARTS = ("optimizer", "lr_scheduler", "gradient_accumulation_steps", "gradient_clipping")


def read_loop(draft: Draft, script: DeepSpeedScript) -> None:
    """Call it once the batch, the stage and the schedule are put."""
    calls = script.run.calls
    passes, steps = script.engine_calls("backward"), script.engine_calls("step")
    if not passes or not steps:
        return
    step = steps[0]
    if len(steps) == 1 and "managed_gradient_accumulation" not in draft.settings:
        _read_gate(draft, step, passes)
    _read_divisor(draft, calls[: calls.index(passes[0])], passes[0])
    near = [c for c in calls if c.loops and c.loops[0] in step.loops and not exclude(c, step)]
    for call in near:
        if call.method == "step" and _is_engines_scheduler(script, call.owner):
            note = (
                "engine.step() already steps its lr_scheduler, so the extra scheduler.step() makes the "
                "schedule run fast"
            )
            draft.depart("scheduler.step()", True, call.position, "stepped-twice", note, "Remove the call.")
        elif call.name.startswith("torch.nn.utils.clip_grad_"):
            _read_clipping(draft, call)


def read_changes(draft: Draft, script: DeepSpeedScript) -> None:
    """Call it before the batch is read, since the script may overrule the config's."""
    if script.call is None or script.is_setup_module:
        return
    from cfgx.translator.pytorch.loop_changes import Load, OwnLoop, code_of, read_loop_changes

    models = leaves(script.argument("model"))
    loop = OwnLoop(
        script.run,
        script.call,
        script.engine_calls("backward", "train_batch"),
        script.engine_calls("step"),
        lambda value: script.is_returned(value, ENGINE) or any(same(value, each) for each in models),
        [Load(c, c.argument(0, "load_dir"), _loads_all(c)) for c in script.engine_calls("load_checkpoint")],
        [call.argument(0, "save_dir") for call in script.engine_calls("save_checkpoint")],
    )
    read_loop_changes(draft, loop)
    calls = script.run.calls
    for call in script.engine_calls(*_SETTERS):
        is_in_time = not loop.passes or any(
            not exclude(call, each)
            and (calls.index(call) < calls.index(each) or {*call.loops} & {*each.loops})
            for each in loop.passes
        )
        if is_in_time:
            note = f"the train script calls {call.method}, which overrides the config"
            mark_loop_code(draft, f"{call.method}()", code_of(call), call.position, note)
            script.counts.batch |= dict.fromkeys(_SETTERS[call.method], Unknown(note, call.position))
    for store in script.run.stores:
        target = store.target
        if (
            isinstance(target, Attribute)
            and target.name in _PARTS
            and script.is_returned(target.owner, ENGINE)
        ):
            note = f"the train script replaces the engine's {target.name}"
            mark_loop_code(draft, f"engine.{target.name}", render(store.value), store.position, note)


def _loads_all(call: Call) -> bool:
    only_module = call.argument(5, "load_module_only", False)
    return only_module is False and call.argument(3, "load_optimizer_states", True) is True


def _is_engines_scheduler(script: DeepSpeedScript, value: Any) -> bool:
    passed = script.argument("lr_scheduler")
    return script.is_returned(value, SCHEDULER) or (
        isinstance(passed, Call) and any(leaf is passed for leaf in leaves(value))
    )


def _read_gate(draft: Draft, step: Call, passes: list[Call]) -> None:
    for period in map(period_of, guards_beyond(step, passes)):
        if isinstance(period, int) and period > 1:
            note = (
                f"engine.step() is called once for every {period} backward passes, but the engine counts "
                f"these calls towards gradient_accumulation_steps, so an update uses {period} times the "
                "configured batch"
            )
            hint = "Call it after every backward pass, and let gradient_accumulation_steps accumulate."
            draft.depart("engine.step() gate", period, step.position, "accumulated-twice", note, hint)


def _read_divisor(draft: Draft, earlier: list[Call], backward: Call) -> None:
    count = draft.plan.batch.accumulation
    divisor = loss_divisor(earlier, backward.argument(0, "loss"))
    if isinstance(divisor, Call) and divisor.method == "gradient_accumulation_steps":
        divisor = count
    by_engine = settle(backward.kwargs.get("scale_wrt_gas", True))
    if count in (None, 1) or not isinstance(divisor, int | float) or not isinstance(by_engine, bool):
        return
    # Any other constant is part of what the loss is.
    if divisor == (count if by_engine else 1):
        total = count * count if by_engine else 1
        note = (
            f"with gradient_accumulation_steps {count}, the script and engine.backward together divide the "
            f"loss by {total}, so gradients are not the mean over the micro-batches"
        )
        hint = (
            "Pass the loss without dividing it: engine.backward divides it by the gradient accumulation "
            "steps."
        )
        draft.depart("loss divisor", total, backward.position, "loss-not-averaged", note, hint)


def _read_clipping(draft: Draft, call: Call) -> None:
    limit, hint = settle(call.argument(1, "max_norm")), "Set gradient_clipping in the config instead."
    if (draft.plan.sharding.stage or 0) < 2:
        note = (
            f"unlike gradient_clipping, {call.method} clips before the engine has finished accumulating "
            "and unscaling"
        )
        draft.depart(call.method, limit, call.position, "clipped-by-hand", note, hint)
        return
    note = "with ZeRO, only gradient_clipping has access to the gradients"
    draft.mark(draft.state(call.method, limit, call.position), "inert", note)
    message = f"{call.method} clips nothing: {note}"
    draft.report("warning", "clipping-ignored", message, call.position, hint, about=(call.method,))
