"""`data_types` asks for a type that does not match the enabled precision.

Without ZeRO, gradients can be accumulated only in the model's own type, so `bf16` with `"grad_accum_dtype":
"fp32"` needs stage 1 or above. `param_dtype` must be the type that `fp16` or `bf16` enables.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.deepspeed._config import DeepSpeedView, on_config
from cfgx.checks.rules.deepspeed._examples import BF16, configs, zero
from cfgx.frameworks.deepspeed import CHECKS_PARAMETER_DTYPE, FP32_ACCUMULATION_NEEDS_ZERO, HAS_DATA_TYPES
from cfgx.translator.ds_config.meaning import DTYPES, STAGE

_GRADIENTS, _PARAMETERS = "data_types.grad_accum_dtype", "data_types.param_dtype"
_KEYS = BF16 | {"data_types": {"grad_accum_dtype": "fp32"}}


@job_rule(
    "error", configs(_KEYS, _KEYS | zero(1)), settings=(_GRADIENTS, _PARAMETERS, STAGE), when=HAS_DATA_TYPES
)
@on_config
def check(view: DeepSpeedView) -> Iterator[Problem]:
    for path, applies in ((_GRADIENTS, view.stage == 0), (_PARAMETERS, view.holds(CHECKS_PARAMETER_DTYPE))):
        name = (view.text(path) or "").removeprefix("torch.")
        dtype = DTYPES.get(name, name)
        if not applies or view.dtype in (None, dtype) or dtype not in DTYPES.values():
            continue
        if path == _PARAMETERS:
            message, hint = (
                f"{path} is {name}, but the model is {view.dtype}",
                "Enable that precision, or remove this key.",
            )
        elif (view.dtype, dtype) == ("bf16", "fp32") and not view.holds(FP32_ACCUMULATION_NEEDS_ZERO):
            continue
        else:
            message = f"{path} is {name}, and a {view.dtype} model needs {STAGE} 1 or above for that"
            hint = "Use ZeRO stage 1, or remove this key."
        yield Problem(message, view.where(path), hint, severity=view.error_if_pinned, about=(path,))
