"""The activation recomputation flags are incomplete or conflict with each other.

Recomputing whole layers needs three flags: `--recompute-granularity full`, a `--recompute-method` and
`--recompute-num-layers`. Selective recomputation rejects the last two. `--recompute-activations` means
selective recomputation.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem
from cfgx.checks.rules.megatron._examples import example
from cfgx.checks.rules.megatron._pairs import Pair, excludes, flags_of, needs
from cfgx.checks.rules.megatron._view import TP, MegatronView, megatron_rule
from cfgx.frameworks import megatron
from cfgx.frameworks import megatron_refusals as refusals

_GRANULARITY, _METHOD, _LAYERS = "--recompute-granularity", "--recompute-method", "--recompute-num-layers"
_FULL, _SELECTIVE, _SPREAD = (
    f"{_GRANULARITY} full",
    f"{_GRANULARITY} selective",
    "--distribute-saved-activations",
)
_NEEDS = (
    Pair(_FULL, _METHOD, refusals.FULL_RECOMPUTE_NEEDS_METHOD),
    Pair(_FULL, _LAYERS, megatron.VALIDATES_RECOMPUTE_DETAILS),
    Pair(_SPREAD, f"{TP} >1"),
    Pair(_SPREAD, _FULL),
    Pair(f"--recompute-modules moe_act & {_SELECTIVE}", "--moe-grouped-gemm"),
    Pair(f"--recompute-modules mla_up_proj & {_SELECTIVE}", "--multi-latent-attention"),
    Pair(
        "--distribute-checkpointed-activations",
        "--checkpoint-activations",
        refusals.DISTRIBUTED_ACTIVATIONS_NEED_CHECKPOINTING,
    ),
)
_EXCLUDES = (
    Pair(_SELECTIVE, _METHOD, refusals.SELECTIVE_RECOMPUTE_EXCLUDES_METHOD),
    Pair(_SELECTIVE, _LAYERS, megatron.VALIDATES_RECOMPUTE_DETAILS),
    Pair(_SPREAD, "--sequence-parallel", refusals.DISTRIBUTED_ACTIVATIONS_EXCLUDE_SEQUENCE_PARALLEL),
    Pair(
        _FULL,
        "--cuda-graph-impl local | --cuda-graph-impl transformer_engine",
        refusals.CONFIRMED_IN_ONE_RELEASE,
    ),
    Pair(_FULL, "--enable-cuda-graph | --external-cuda-graph", refusals.CONFIRMED_IN_ONE_RELEASE),
    Pair("--moe-layer-recompute", _FULL, refusals.EXPERT_RECOMPUTE_EXCLUDES_FULL),
    Pair(
        f"--recompute-modules shared_experts & {_SELECTIVE}",
        "--moe-shared-expert-overlap & --moe-shared-expert-intermediate-size",
    ),
    Pair(
        f"--fp8-format & --fp8-recipe delayed & {_SELECTIVE}",
        "--recompute-modules layernorm | --recompute-modules moe_act",
        refusals.CONFIRMED_IN_ONE_RELEASE,
    ),
)


@megatron_rule(
    "error", example(_FULL, f"{_FULL} {_METHOD} uniform {_LAYERS} 1"), settings=flags_of(_NEEDS, _EXCLUDES)
)
def check(view: MegatronView) -> Iterator[Problem]:
    # A stated 0 passes, though it recomputes nothing.
    zero = view.args.value(_LAYERS) == 0
    yield from needs(view, [pair for pair in _NEEDS if not (zero and pair.second == _LAYERS)])
    yield from excludes(view, _EXCLUDES)
