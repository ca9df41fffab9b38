"""A precision flag does not fit the job's precision.

A lower-precision optimizer state needs `--use-precision-aware-optimizer`. Gathering parameters in fp8 needs
fp8 and a sharded optimizer. The finding says which flag to add or remove.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem
from cfgx.checks.rules.megatron._examples import example
from cfgx.checks.rules.megatron._pairs import Pair, excludes, flags_of, needs
from cfgx.checks.rules.megatron._view import EP, MegatronView, megatron_rule
from cfgx.frameworks import megatron_refusals as refusals

_SHARDED = "--use-distributed-optimizer | --use-megatron-fsdp | --use-torch-fsdp2"
_NEEDS = (
    Pair("--fp16-lm-cross-entropy", "--fp16"),
    Pair("--fp32-residual-connection", "--fp16 | --bf16", refusals.FP32_RESIDUAL_NEEDS_16_BITS),
    Pair("--fp8-param-gather", _SHARDED, refusals.FP8_GATHER_NEEDS_SHARDING),
    Pair("--fp8-param-gather", "--fp8-format", refusals.FP8_GATHER_NEEDS_FP8),
    Pair("--fp4-param-gather", "--fp4-format"),
    Pair("--moe-router-padding-for-fp8", "--fp8-format | --fp4-format"),
    Pair("--use-precision-aware-optimizer", "--optimizer adam", refusals.VALIDATES_PRECISION_AWARE_OPTIMIZER),
    Pair(
        "--use-precision-aware-optimizer",
        "--use-distributed-optimizer | --use-megatron-fsdp",
        refusals.VALIDATES_PRECISION_AWARE_OPTIMIZER,
    ),
    Pair("--moe-grouped-gemm", "--bf16", refusals.GROUPED_GEMM_NEEDS_BF16),
    *(
        Pair(
            f"!--{part}-dtype fp32",
            "--use-precision-aware-optimizer",
            refusals.VALIDATES_PRECISION_AWARE_OPTIMIZER,
        )
        for part in ("main-grads", "main-params", "exp-avg", "exp-avg-sq")
    ),
)
_EXCLUDES = (
    Pair("--fp8-format", "--fp4-format"),
    Pair(
        "--accumulate-allreduce-grads-in-fp32 & --bf16",
        "--main-grads-dtype bf16",
        refusals.VALIDATES_PRECISION_AWARE_OPTIMIZER,
    ),
    Pair(
        "--first-last-layers-bf16 & --fp8-format",
        "--fp8-recipe delayed",
        refusals.BF16_END_LAYERS_EXCLUDE_DELAYED_SCALING,
    ),
    Pair("--fp16", f"{EP} >1", refusals.EXPERT_PARALLEL_EXCLUDES_FP16),
    Pair(
        "--optimizer-cpu-offload & --fp8-param-gather",
        "!--fp8-recipe delayed",
        refusals.CONFIRMED_IN_ONE_RELEASE,
    ),
)


@megatron_rule(
    "error",
    example(
        "--use-distributed-optimizer --exp-avg-dtype bf16",
        "--use-distributed-optimizer --exp-avg-dtype bf16 --use-precision-aware-optimizer",
    ),
    settings=flags_of(_NEEDS, _EXCLUDES),
)
def check(view: MegatronView) -> Iterator[Problem]:
    yield from needs(view, _NEEDS)
    yield from excludes(view, _EXCLUDES)
