"""`offload_optimizer.ratio` is below 1 where DeepSpeed cannot split the optimizer.

Only stage 3 can keep a part of the optimizer on the GPU, and only with `DeepSpeedCPUAdam`. Use both, or
remove the ratio.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.deepspeed._config import DeepSpeedView, on_config
from cfgx.checks.rules.deepspeed._examples import configs, zero
from cfgx.checks.rules.deepspeed._sections import built_class
from cfgx.frameworks.deepspeed import HAS_PARTIAL_OFFLOAD
from cfgx.translator.ds_config.meaning import OFFLOAD, STAGE

_RATIO = f"{OFFLOAD}.ratio"
_HALF = {"device": "cpu", "ratio": 0.5}


@job_rule(
    "error",
    configs(zero(2, offload_optimizer=_HALF), zero(3, offload_optimizer=_HALF)),
    settings=(_RATIO, STAGE),
    when=HAS_PARTIAL_OFFLOAD,
)
@on_config
def check(view: DeepSpeedView) -> Iterator[Problem]:
    ratio = view.number(_RATIO)
    if ratio is None or not 0 <= ratio < 1 or view.stage is None:
        return
    built = built_class(view, "optimizer")
    if view.stage != 3:
        message = f"{_RATIO} is {ratio}, which needs {STAGE} 3, not {view.stage}"
        yield Problem(
            message,
            view.where(_RATIO),
            "Use stage 3, or remove the ratio.",
            severity=view.error_if_pinned,
            about=(_RATIO, STAGE),
        )
    elif (
        view.offload in ("cpu", "nvme") and built and built.label not in ("DeepSpeedCPUAdam", "Adam", "AdamW")
    ):
        message = f"{_RATIO} is {ratio}, which needs DeepSpeedCPUAdam, not {built.label}"
        yield Problem(
            message,
            view.where(_RATIO),
            "Use type AdamW without torch_adam.",
            severity=view.error_if_pinned,
            about=(_RATIO,),
        )
