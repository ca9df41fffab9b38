"""The precision of a job whose plugin leaves it to the script."""

from __future__ import annotations

from typing import Any

from cfgx.base.values import Table, Unknown
from cfgx.syntax.python import PythonRun
from cfgx.syntax.python.tracing import agreed, is_under, leaves, undecided
from cfgx.syntax.python.values import Call, Choice, Guard, Symbol, alternatives, render, settle
from cfgx.translator.arithmetic import compute
from cfgx.translator.colossalai import plugins
from cfgx.translator.draft import Draft
from cfgx.translator.reading import Setting

_CASTS = {"half": "fp16", "bfloat16": "bf16", "float": "fp32"}
_MAX_CHAIN = 20


def mixed_precision_of(booster: Call | None, plugin: Any) -> Any:
    """Booster's `mixed_precision`, without the branches that contradict the choice of `plugin`."""
    value = booster.argument(1, "mixed_precision") if booster else None
    while isinstance(value, Choice) and isinstance(plugin, Call):
        sides = [taken for taken in (True, False) if is_under(plugin, Guard(value.condition, taken))]
        if not sides:
            break
        value = value.alternatives[0 if sides[0] else 1]
    return value if alternatives(value) else None


def read_script_precision(
    draft: Draft, run: PythonRun, model: Any, mixed: Any, setting: Setting | None
) -> None:
    if mixed is not None and setting is not None:
        _read_mixed_precision(draft, mixed, setting)
        return
    context = _autocast(run)
    if context is not None:
        stated = draft.state("autocast", render(context), context.position)
        draft.put("precision.dtype", _autocast_dtype(context), stated)
        _put_autocast(draft, stated)
        return
    dtype = model_dtype(run, model)
    draft.put("precision.dtype", dtype, draft.default("precision", dtype, "the type of the script's model"))
    if dtype in ("fp16", "bf16"):
        draft.put("precision.weights", "half", how="the model is cast, and no plugin keeps master weights")
        draft.put("precision.gradients", "half", how="gradients have the weights' type")
    if dtype == "fp16":
        draft.put("precision.loss_scale", 1, how="nothing scales the loss")
        draft.put("precision.dynamic_scale", False, how="nothing scales the loss")


def _read_mixed_precision(draft: Draft, mixed: Any, setting: Setting) -> None:
    call = mixed if isinstance(mixed, Call) and mixed.method == "FP16TorchMixedPrecision" else None
    if call is None and mixed != "fp16":
        plain = settle(mixed)
        if not isinstance(plain, Unknown):
            plain = Unknown(f"Booster implements no mixed_precision {mixed!r:.30}", setting.position)
        draft.put("precision.dtype", plain, setting)
        return
    draft.put("precision.dtype", "fp16", setting)
    _put_autocast(draft, setting)
    scaler = (
        plugins.arguments_of(draft, call)
        if call
        else plugins.arguments_from(draft, "FP16TorchMixedPrecision", Table())
    )
    draft.take("precision.loss_scale", scaler["init_scale"])
    draft.put("precision.dynamic_scale", True, setting)
    draft.take("precision.scale_window", scaler["growth_interval"])
    plugins.note_scale_factors(draft, scaler)


def _put_autocast(draft: Draft, setting: Setting) -> None:
    draft.put("precision.weights", "autocast", setting)
    draft.put("precision.gradients", "fp32", setting)


def _autocast(run: PythonRun) -> Call | None:
    """The autocast context of a forward pass in a loop, unless it is turned off or only evaluates."""
    for call in run.calls:
        contexts = [leaf for context in call.contexts for leaf in leaves(context) if isinstance(leaf, Call)]
        if call.loops and not any(context.method in ("no_grad", "inference_mode") for context in contexts):
            for context in contexts:
                if context.method == "autocast" and context.kwargs.get("enabled") is not False:
                    return context
    return None


def _autocast_dtype(context: Call) -> Any:
    dtype = context.argument(1, "dtype")
    enabled = settle(context.kwargs.get("enabled", True))
    return compute(lambda name, _: name, "fp16" if dtype is None else plugins.dtype_of(dtype), enabled)


def model_dtype(run: PythonRun, model: Any) -> Any:
    """The type that the script casts its model to or loads it in; fp32 where it does neither."""
    found = [_dtype_of_chain(run, leaf) for leaf in leaves(model)] or ["fp32"]
    tests = [model.condition] if isinstance(model, Choice) else []
    return agreed(found, undecided("the model's type", tests, getattr(model, "position", None)))


def _dtype_of_chain(run: PythonRun, value: Any) -> Any:
    for _ in range(_MAX_CHAIN):
        if not isinstance(value, Call):
            break
        for call in [*(call for call in reversed(run.calls) if call.owner is value), value]:
            if (dtype := _cast(call)) is not None:
                return dtype
        value = value.args[0] if value.method == "get_peft_model" and value.args else value.owner
    return "fp32"


def _cast(call: Call) -> Any:
    if call.method in _CASTS and not call.args:
        return _CASTS[call.method]
    stated = call.kwargs.get("torch_dtype", call.kwargs.get("dtype"))
    if stated is None and call.method == "to":
        casts = (
            a for a in call.args if any(isinstance(x, Symbol) and x.name in plugins.DTYPES for x in leaves(a))
        )
        stated = next(casts, None)
    return None if stated is None else plugins.dtype_of(stated)
