"""A precision flag does not fit the job's precision.

Optimizer state in fewer bits needs `--use-precision-aware-optimizer`. Gathering parameters in fp8 needs fp8
and a sharded optimizer.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem
from cfgx.checks.rules.megatron._examples import example
from cfgx.checks.rules.megatron._pairs import Pair, excludes, flags_of, needs
from cfgx.checks.rules.megatron._view import EP, View, megatron_rule

_SHARDED = "--use-distributed-optimizer | --use-megatron-fsdp | --use-torch-fsdp2"
_NEEDS = (
    Pair("--fp16-lm-cross-entropy", "--fp16"),
    Pair("--fp32-residual-connection", "--fp16 | --bf16", "2.5..,mds"),
    Pair("--fp8-param-gather", _SHARDED, "0.9.0.."),
    Pair("--fp8-param-gather", "--fp8-format", "0.12.0.."),
    Pair("--fp4-param-gather", "--fp4-format"),
    Pair("--moe-router-padding-for-fp8", "--fp8-format | --fp4-format"),
    Pair("--use-precision-aware-optimizer", "--optimizer adam", "0.11.0.."),
    Pair("--use-precision-aware-optimizer", "--use-distributed-optimizer | --use-megatron-fsdp", "0.11.0.."),
    Pair("--moe-grouped-gemm", "--bf16", "0.5.0..0.15.0"),
    *(
        Pair(f"!--{part}-dtype fp32", "--use-precision-aware-optimizer", "0.11.0..")
        for part in ("main-grads", "main-params", "exp-avg", "exp-avg-sq")
    ),
)
_EXCLUDES = (
    Pair("--fp8-format", "--fp4-format"),
    Pair("--accumulate-allreduce-grads-in-fp32 & --bf16", "--main-grads-dtype bf16", "0.11.0.."),
    Pair("--first-last-layers-bf16 & --fp8-format", "--fp8-recipe delayed", "0.12.0.."),
    Pair("--fp16", f"{EP} >1", "0.4.0..0.15.0"),
    Pair("--optimizer-cpu-offload & --fp8-param-gather", "!--fp8-recipe delayed", "0.21.0"),
)


@megatron_rule(
    "error",
    example(
        "--use-distributed-optimizer --exp-avg-dtype bf16",
        "--use-distributed-optimizer --exp-avg-dtype bf16 --use-precision-aware-optimizer",
    ),
    settings=flags_of(_NEEDS, _EXCLUDES),
)
def check(view: View) -> Iterator[Problem]:
    yield from needs(view, _NEEDS)
    yield from excludes(view, _EXCLUDES)
