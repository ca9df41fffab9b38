"""Master weights or optimizer states are kept in 16 bits without the settings that this requires.

They need ZeRO (only stage 2, before 0.18.3) and an offloaded `DeepSpeedCPUAdam`. `bf16_optimizer_states`
needs `bf16_master_weights_and_grads`, and with both the offload is optional.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.deepspeed._config import DeepSpeedView, on_config
from cfgx.checks.rules.deepspeed._examples import configs, zero
from cfgx.checks.rules.deepspeed._sections import built_class
from cfgx.frameworks.deepspeed import (
    HALF_MASTER_WEIGHTS_AT_ANY_STAGE,
    HAS_HALF_MASTER_WEIGHTS,
    READS_DISABLED_PRECISION,
)
from cfgx.translator.ds_config.meaning import OFFLOAD, STAGE

_FP16, _BF16, _STATES = (
    "fp16.fp16_master_weights_and_grads",
    "bf16.bf16_master_weights_and_grads",
    "bf16.bf16_optimizer_states",
)
_KEYS = {"fp16": {"enabled": True, "fp16_master_weights_and_grads": True}}


@job_rule(
    "error",
    configs(_KEYS | zero(2), _KEYS | zero(2, offload_optimizer={"device": "cpu"})),
    settings=(_FP16, _BF16, _STATES, STAGE, OFFLOAD),
    when=HAS_HALF_MASTER_WEIGHTS,
)
@on_config
def check(view: DeepSpeedView) -> Iterator[Problem]:
    for path in (_FP16, _BF16, _STATES):
        is_read = view.holds(READS_DISABLED_PRECISION) or view.dtype == "fp16"
        if path in view.entries and is_read and view.on(path) and (need := _need(view, path)):
            yield Problem(
                f"{view.spelled(path)} needs {need}",
                view.where(path),
                "Add what it needs, or remove this key.",
                severity=view.error_if_pinned,
                about=(view.spelled(path),),
            )


def _need(view: DeepSpeedView, path: str) -> str | None:
    at_any_stage = view.holds(HALF_MASTER_WEIGHTS_AT_ANY_STAGE)
    if view.stage == 0 or (view.stage in (1, 3) and not at_any_stage):
        return f"{STAGE} {'1 or above' if at_any_stage else 2}"
    if path == _STATES:
        return _BF16 if view.on(_BF16) is False else None
    if path == _BF16 and view.on(_STATES) is not False and view.offload != "cpu":
        return None
    built = built_class(view, "optimizer")
    other_class = built is not None and built.label not in ("DeepSpeedCPUAdam", "Adam", "AdamW")
    return f"{OFFLOAD} with DeepSpeedCPUAdam" if view.offload == "none" or other_class else None
