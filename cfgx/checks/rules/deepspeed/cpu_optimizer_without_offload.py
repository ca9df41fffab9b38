"""The script passes `DeepSpeedCPUAdam`, but the config does not offload the optimizer.

That class asserts at the first update that its parameters are on the CPU, which fails when they are on a GPU.
This is based on its source code. Offload the optimizer, or use `FusedAdam`.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.deepspeed._config import DeepSpeedView, on_script
from cfgx.checks.rules.deepspeed._examples import START, scripts, zero
from cfgx.checks.rules.deepspeed._sections import client_optimizers
from cfgx.translator.ds_config.meaning import OFFLOAD

if TYPE_CHECKING:
    from cfgx.translator.deepspeed.script import DeepSpeedScript

_PASS = "optimizer = deepspeed.ops.adam.{}(model.parameters())\n" + START.replace(
    "config=", "optimizer=optimizer, config="
)


@job_rule(
    "error",
    scripts(zero(2), _PASS.format("DeepSpeedCPUAdam"), _PASS.format("FusedAdam")),
    settings=(OFFLOAD,),
)
@on_script
def check(view: DeepSpeedView, script: DeepSpeedScript) -> Iterator[Problem]:
    calls = client_optimizers(view)
    stays = view.offload == "none" or view.stage == 0
    if (
        stays
        and view.is_untouched
        and calls
        and all(call.method.startswith("DeepSpeedCPU") for call in calls)
    ):
        yield Problem(
            f"{calls[0].method} runs only on the CPU, but {OFFLOAD} does not put the optimizer there",
            calls[0].position,
            f'Set {OFFLOAD}.device to "cpu" at stage 1 or above, or use a GPU optimizer.',
            about=(OFFLOAD,),
        )
