"""Two precision modes that cannot be used together are enabled.

DeepSpeed rejects `fp16` together with `bf16`. Releases that have Apex's `amp` also reject it together with
`fp16`, `bf16` or ZeRO, according to their source code. Enable only one precision mode.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.deepspeed._config import DeepSpeedView, on_config
from cfgx.checks.rules.deepspeed._examples import BF16, configs, zero
from cfgx.frameworks.deepspeed import HAS_APEX_AMP, HAS_BF16
from cfgx.translator.ds_config.meaning import ZERO


@job_rule(
    "error",
    configs({"fp16": {"enabled": True}} | BF16 | zero(1), BF16 | zero(1)),
    settings=("fp16.enabled", "bf16.enabled"),
)
@on_config
def check(view: DeepSpeedView) -> Iterator[Problem]:
    on = [path for path in ("fp16.enabled", "bf16.enabled") if view.on(path)]
    if len(on) == 2 and view.holds(HAS_BF16):
        message = f"{' and '.join(map(view.spelled, on))} are both on, which DeepSpeed rejects"
        yield Problem(message, view.where(*on), "Enable only one of them.", about=tuple(on))
    elif view.value("amp.enabled") is True and view.holds(HAS_APEX_AMP) and (on or view.stage):
        message = f"amp.enabled cannot be combined with {view.spelled(on[0]) if on else ZERO}"
        severity = view.section_severity
        yield Problem(
            message,
            view.where("amp.enabled"),
            "Remove the amp section.",
            severity=severity,
            about=("amp.enabled",),
        )
