"""Overlapping the parameter gather lacks a flag that it needs.

`--overlap-param-gather` needs both a sharded optimizer and `--overlap-grad-reduce`. Overlapping it with the
optimizer step also needs an interleaved pipeline and the old checkpoint format. Add the missing flag, or turn
the overlap off.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem
from cfgx.checks.rules.megatron._examples import example
from cfgx.checks.rules.megatron._pairs import Pair, flags_of, needs
from cfgx.checks.rules.megatron._view import MegatronView, megatron_rule
from cfgx.frameworks import megatron_refusals as refusals

_WITH_STEP = "--overlap-param-gather-with-optimizer-step"
_NEEDS = (
    Pair(
        "--overlap-param-gather & !--optimizer dist_muon",
        "--use-distributed-optimizer | --use-megatron-fsdp",
        refusals.GATHER_OVERLAP_NEEDS_SHARDING,
    ),
    Pair(
        "--overlap-param-gather & !--use-custom-fsdp",
        "--overlap-grad-reduce",
        refusals.GATHER_OVERLAP_NEEDS_REDUCE_OVERLAP_WITHOUT_FSDP,
    ),
    Pair("--overlap-param-gather", "--overlap-grad-reduce", refusals.GATHER_OVERLAP_NEEDS_REDUCE_OVERLAP),
    Pair(_WITH_STEP, "--overlap-param-gather & --use-distributed-optimizer"),
    Pair(_WITH_STEP, "--ckpt-format torch"),
    Pair(
        _WITH_STEP,
        "--num-layers-per-virtual-pipeline-stage | --num-virtual-stages-per-pipeline-rank >1"
        " | --pipeline-model-parallel-layout",
    ),
)
_BOTH = "--use-distributed-optimizer --overlap-param-gather"


@megatron_rule("error", example(_BOTH, f"{_BOTH} --overlap-grad-reduce"), settings=flags_of(_NEEDS))
def check(view: MegatronView) -> Iterator[Problem]:
    return needs(view, _NEEDS)
