"""With `autotp_size`, the real global batch size is smaller than `train_batch_size`.

DeepSpeed counts every rank as data-parallel when it computes the batch size, although the ranks of a
tensor-parallel group see the same samples. Set the micro-batch size and the gradient accumulation steps
instead.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.deepspeed._config import DeepSpeedView, on_config
from cfgx.checks.rules.deepspeed._examples import configs
from cfgx.frameworks.deepspeed import HAS_AUTOTP_TRAINING
from cfgx.translator.ds_config.meaning import TOTAL

_SIZE = "tensor_parallel.autotp_size"
_SPLIT = {"tensor_parallel": {"autotp_size": 2}}


@job_rule("warning", configs(_SPLIT | {TOTAL: 8}, _SPLIT), settings=(_SIZE, TOTAL), when=HAS_AUTOTP_TRAINING)
@on_config
def check(view: DeepSpeedView) -> Iterator[Problem]:
    size, total = view.number(_SIZE), view.number(TOTAL)
    has_mpu = view.script is not None and view.script.argument("mpu") is not None
    if size and size > 1 and total and not view.is_guest and not has_mpu:
        message = (
            f"{TOTAL} is {total}, but with {_SIZE} {size:g} an optimizer step uses {total / size:g} samples"
        )
        yield Problem(
            message,
            view.where(TOTAL),
            f"For {total} samples, set it to {total * size:g}.",
            about=(TOTAL, _SIZE),
        )
