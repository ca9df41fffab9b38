"""A flag works only together with another, which is missing.

Megatron asserts these pairs rather than turning the second flag on by itself. `--sequence-parallel` does not
count at tensor size 1, where Megatron switches it off.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem
from cfgx.checks.rules.megatron._examples import example
from cfgx.checks.rules.megatron._pairs import Pair, excludes, flags_of, needs
from cfgx.checks.rules.megatron._view import PP, TP, View, megatron_rule

_MTP, _POSITIONS = "--mtp-num-layers", "--position-embedding-type"
_NEEDS = (
    Pair("--tp-comm-overlap", f"--sequence-parallel & {TP} >1", "0.4.0.."),
    Pair("--no-position-embedding", "--position-embedding-type rope", "0.4.0.."),
    Pair("--position-embedding-type mrope", "--mrope-section", "0.12.0.."),
    Pair("--position-embedding-type relative", "--transformer-impl transformer_engine", "0.12.0.."),
    Pair("--rope-type yarn", "--multi-latent-attention", "0.21.0"),
    Pair(
        "--multi-latent-attention & --position-embedding-type rope & --rope-type rope",
        "--no-rope-fusion",
        "0.21.0",
    ),
    Pair("--squared-relu & !--disable-bias-linear", "--no-bias-gelu-fusion", "0.8.0.."),
    Pair("--rotary-interleaved & --position-embedding-type rope", "--no-rope-fusion", "0.6.0..0.12.0"),
    Pair("--fused-residual-rmsnorm", "--normalization RMSNorm"),
    Pair("--enable-ft-package", "--save", "0.21.0"),
    Pair("--mla-down-proj-fusion", "--multi-latent-attention"),
    Pair("--cp-comm-type a2a+p2p", "--hierarchical-context-parallel-sizes", "0.10.0.."),
    Pair("--attention-backend local", "--spec", "0.11.0.."),
    Pair("--defer-embedding-wgrad-compute", f"{PP} >1", "0.6.0.."),
    Pair("--delay-wgrad-compute", "--overlap-moe-expert-parallel-comm", "0.15.0.."),
    Pair("--fine-grained-activation-offloading", "--offload-modules", "0.16.0.."),
    Pair("--overlap-p2p-communication-warmup-flush", f"{PP} >1", "0.21.0"),
    Pair("--deepspeed", "--deepspeed_config", "mds"),
)
_FUSION = (Pair("--defer-embedding-wgrad-compute", "--no-gradient-accumulation-fusion", "0.6.0.."),)


@megatron_rule(
    "error",
    example(f"{TP} 2 --tp-comm-overlap", f"{TP} 2 --tp-comm-overlap --sequence-parallel"),
    settings=(_MTP, *flags_of(_NEEDS, _FUSION)),
)
def check(view: View) -> Iterator[Problem]:
    own_config = view.args.is_mds and (not view.program.is_stock or not view.args.since("2.0"))
    yield from needs(view, _NEEDS[:-1] if own_config else _NEEDS)
    yield from excludes(view, _FUSION)
    # Megatron asserts this before it applies --use-rotary-position-embeddings.
    if view[_MTP] and view.as_stated(_POSITIONS) not in ("rope", "none"):
        message = f"{view.said(_MTP)} needs {_POSITIONS} rope or none"
        yield from view.refuse(message, f"Give {_POSITIONS} rope.", _MTP)
