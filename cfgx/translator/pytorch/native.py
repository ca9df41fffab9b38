"""A job's own Python values in the form that a smoke driver takes."""

from __future__ import annotations

import math
import sys
from typing import TYPE_CHECKING, Any

from cfgx.base.values import Unknown

if TYPE_CHECKING:
    from cfgx.translator.draft import Draft

_MAX_DEPTH = 12


def encode(value: Any, depth: int = 0) -> Any:
    """`value` as JSON, with calls, imported names and unknowns tagged."""
    if depth > _MAX_DEPTH:
        value = Unknown("the value is nested too deeply")
    if isinstance(value, Unknown):
        return {"unknown": value.reason, "inputs": list(value.inputs)}
    if isinstance(value, dict):
        return {str(key): encode(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [encode(item, depth + 1) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return math.copysign(sys.float_info.max, value)
    if value is None or isinstance(value, bool | int | float | str):
        return value
    from cfgx.syntax.python.values import Call, Symbol, Symbolic, settle

    if isinstance(value, Symbol):
        return {"symbol": value.name}
    if isinstance(value, Call) and value.name and not value.spread:
        return {"call": value.name, "args": encode(value.args, depth), "kwargs": encode(value.kwargs, depth)}
    return encode(settle(value) if isinstance(value, Symbolic) else Unknown("it is not a plain value"))


def stated_steps(draft: Draft) -> int | None:
    """The run's length as the job states it. Where it is derived or given with --set, the Plan's."""
    origin = draft.origins.get("run.steps")
    if origin is not None and origin.kind == "stated" and origin.setting in draft.settings:
        stated = draft.settings[origin.setting].value
        if type(stated) is int:
            return stated
    return draft.plan.run.steps


def encode_constructor(call: Any) -> Any:
    """An optimizer's or scheduler's call, without the parameters or the optimizer that it is given."""
    encoded = encode(call)
    if "call" in encoded:
        encoded["args"] = encoded["args"][1:]
        for first in ("params", "model_params", "optimizer"):
            encoded["kwargs"].pop(first, None)
    return encoded
