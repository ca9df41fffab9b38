"""The DeepSpeed config's `train_batch_size` is not the job's global batch size.

DeepSpeed checks its own batch keys against the data-parallel size when it starts. After that,
Megatron-DeepSpeed resets the total from `--global-batch-size` before each step. Set both to the same value.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem
from cfgx.checks.rules.megatron._engine import config_of
from cfgx.checks.rules.megatron._examples import deepspeed_example
from cfgx.checks.rules.megatron._view import MegatronView, megatron_rule
from cfgx.translator.ds_config.meaning import ACCUMULATION, MICRO, TOTAL

_CLIPPING = '"gradient_clipping": 1.0'


@megatron_rule(
    "error",
    deepspeed_example("", "", f'{_CLIPPING}, "{TOTAL}": 24', f'{_CLIPPING}, "{TOTAL}": 64'),
    settings=("--global-batch-size", "--deepspeed_config"),
)
def check(view: MegatronView) -> Iterator[Problem]:
    leaves = config_of(view).leaves
    total, micro, steps = (
        leaves[path].value if path in leaves else None for path in (TOTAL, MICRO, ACCUMULATION)
    )
    if not isinstance(total, int) or not view.subject.reading.consistent:
        return
    batch, data, position = (
        view.planned("batch.global"),
        view.subject.plan.parallel.data,
        leaves[TOTAL].position,
    )
    hint = f"Set {TOTAL} to {batch}, and remove {ACCUMULATION}."
    if data and isinstance(micro, int) and micro > 0 and not view.stated("--ds-sequence-parallel-size"):
        product = f"{MICRO} {micro} x data-parallel size {data}"
        if isinstance(steps, int) and total != micro * data * steps:
            message = f"{TOTAL} {total} is not {product} x {ACCUMULATION} {steps}"
            yield Problem(message, position, hint, severity=view.certainty(), about=(TOTAL,))
            return
        if total % (micro * data):
            yield Problem(
                f"{TOTAL} {total} is not a multiple of {product}",
                position,
                hint,
                severity=view.certainty(),
                about=(TOTAL,),
            )
            return
    if total != batch:
        message = f"{TOTAL} {total} is not used; --global-batch-size sets the batch size to {batch}"
        yield Problem(message, position, hint, severity="warning", about=(TOTAL,))
