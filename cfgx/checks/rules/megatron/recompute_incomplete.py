"""The recompute flags do not fit together.

Recomputing whole layers takes three flags: `--recompute-granularity full`, a `--recompute-method` and
`--recompute-num-layers`. Selective recompute refuses the last two. `--recompute-activations` means selective.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem
from cfgx.checks.rules.megatron._examples import example
from cfgx.checks.rules.megatron._pairs import Pair, excludes, flags_of, needs
from cfgx.checks.rules.megatron._view import TP, View, megatron_rule

_GRANULARITY, _METHOD, _LAYERS = "--recompute-granularity", "--recompute-method", "--recompute-num-layers"
_FULL, _SELECTIVE, _SPREAD = (
    f"{_GRANULARITY} full",
    f"{_GRANULARITY} selective",
    "--distribute-saved-activations",
)
_NEEDS = (
    Pair(_FULL, _METHOD, "0.4.0..,mds"),
    Pair(_FULL, _LAYERS, "0.4.0.."),
    Pair(_SPREAD, f"{TP} >1"),
    Pair(_SPREAD, _FULL),
    Pair(f"--recompute-modules moe_act & {_SELECTIVE}", "--moe-grouped-gemm"),
    Pair(f"--recompute-modules mla_up_proj & {_SELECTIVE}", "--multi-latent-attention"),
    Pair("--distribute-checkpointed-activations", "--checkpoint-activations", "2.0..2.5,mds"),
)
_EXCLUDES = (
    Pair(_SELECTIVE, _METHOD, "3.0..,mds"),
    Pair(_SELECTIVE, _LAYERS, "0.4.0.."),
    Pair(_SPREAD, "--sequence-parallel", "0.4.0..,mds"),
    Pair(_FULL, "--cuda-graph-impl local | --cuda-graph-impl transformer_engine", "0.21.0"),
    Pair(_FULL, "--enable-cuda-graph | --external-cuda-graph", "0.21.0"),
    Pair("--moe-layer-recompute", _FULL, "0.12.0.."),
    Pair(
        f"--recompute-modules shared_experts & {_SELECTIVE}",
        "--moe-shared-expert-overlap & --moe-shared-expert-intermediate-size",
    ),
    Pair(
        f"--fp8-format & --fp8-recipe delayed & {_SELECTIVE}",
        "--recompute-modules layernorm | --recompute-modules moe_act",
        "0.21.0",
    ),
)


@megatron_rule(
    "error", example(_FULL, f"{_FULL} {_METHOD} uniform {_LAYERS} 1"), settings=flags_of(_NEEDS, _EXCLUDES)
)
def check(view: View) -> Iterator[Problem]:
    # A stated 0 passes, though it recomputes nothing.
    zero = view.args.value(_LAYERS) == 0
    yield from needs(view, [pair for pair in _NEEDS if not (zero and pair.second == _LAYERS)])
    yield from excludes(view, _EXCLUDES)
