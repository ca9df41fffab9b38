"""An offload is asked of a ZeRO stage that does not do it.

DeepSpeed accepts `offload_param` below stage 3, and `offload_optimizer` at stage 0, and offloads nothing.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.deepspeed._config import OFFLOAD, STAGE, ZERO, View, on_config
from cfgx.checks.rules.deepspeed._examples import configs, zero

_PARAMETERS = f"{ZERO}.offload_param"
_LOWEST = {
    f"{OFFLOAD}.device": 1,
    f"{ZERO}.cpu_offload": 1,
    f"{_PARAMETERS}.device": 3,
    f"{ZERO}.cpu_offload_param": 3,
}
_CPU = {"device": "cpu"}


@job_rule(
    "warning",
    configs(zero(2, offload_param=_CPU), zero(3, offload_param=_CPU)),
    settings=(OFFLOAD, _PARAMETERS, STAGE),
)
@on_config
def check(view: View) -> Iterator[Problem]:
    for path, lowest in _LOWEST.items():
        if (
            path in view.entries
            and view.stage is not None
            and view.stage < lowest
            and view.value(path) in ("cpu", "nvme", True)
        ):
            message = f"{path} does nothing: it needs {STAGE} {lowest}, not {view.stage}"
            yield Problem(message, view.where(path), "Raise the stage, or remove it.")
