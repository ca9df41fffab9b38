"""A flag works only together with another, which is missing.

Megatron asserts these pairs and does not turn the second flag on by itself, so add it. `--sequence-parallel`
does not count at tensor parallel size 1, where Megatron switches it off.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem
from cfgx.checks.rules.megatron._examples import example
from cfgx.checks.rules.megatron._pairs import Pair, excludes, flags_of, needs
from cfgx.checks.rules.megatron._view import PP, TP, MegatronView, megatron_rule
from cfgx.frameworks import megatron
from cfgx.frameworks import megatron_refusals as refusals

_MTP, _POSITIONS = "--mtp-num-layers", "--position-embedding-type"
_NEEDS = (
    Pair("--tp-comm-overlap", f"--sequence-parallel & {TP} >1", refusals.TP_OVERLAP_NEEDS_SEQUENCE_PARALLEL),
    Pair("--no-position-embedding", "--position-embedding-type rope", megatron.HAS_POSITION_EMBEDDING_TYPE),
    Pair("--position-embedding-type mrope", "--mrope-section", refusals.MROPE_NEEDS_SECTIONS),
    Pair(
        "--position-embedding-type relative",
        "--transformer-impl transformer_engine",
        refusals.RELATIVE_POSITIONS_NEED_TRANSFORMER_ENGINE,
    ),
    Pair("--rope-type yarn", "--multi-latent-attention", refusals.CONFIRMED_IN_ONE_RELEASE),
    Pair(
        "--multi-latent-attention & --position-embedding-type rope & --rope-type rope",
        "--no-rope-fusion",
        refusals.CONFIRMED_IN_ONE_RELEASE,
    ),
    Pair(
        "--squared-relu & !--disable-bias-linear",
        "--no-bias-gelu-fusion",
        refusals.SQUARED_RELU_NEEDS_UNFUSED_BIAS,
    ),
    Pair(
        "--rotary-interleaved & --position-embedding-type rope",
        "--no-rope-fusion",
        refusals.INTERLEAVED_ROPE_NEEDS_NO_FUSION,
    ),
    Pair("--fused-residual-rmsnorm", "--normalization RMSNorm"),
    Pair("--enable-ft-package", "--save", refusals.CONFIRMED_IN_ONE_RELEASE),
    Pair("--mla-down-proj-fusion", "--multi-latent-attention"),
    Pair(
        "--cp-comm-type a2a+p2p",
        "--hierarchical-context-parallel-sizes",
        refusals.HIERARCHICAL_CONTEXT_NEEDS_SIZES,
    ),
    Pair("--attention-backend local", "--spec", megatron.HAS_ATTENTION_BACKEND),
    Pair("--defer-embedding-wgrad-compute", f"{PP} >1", refusals.DEFERRED_WGRAD_NEEDS_PIPELINE_AND_FUSION),
    Pair(
        "--delay-wgrad-compute",
        "--overlap-moe-expert-parallel-comm",
        refusals.DELAYED_WGRAD_NEEDS_EXPERT_OVERLAP,
    ),
    Pair("--fine-grained-activation-offloading", "--offload-modules", refusals.FINE_OFFLOAD_NEEDS_MODULES),
    Pair("--overlap-p2p-communication-warmup-flush", f"{PP} >1", refusals.CONFIRMED_IN_ONE_RELEASE),
    Pair("--deepspeed", "--deepspeed_config", refusals.ONLY_IN_DEEPSPEED_FORK),
)
_FUSION = (
    Pair(
        "--defer-embedding-wgrad-compute",
        "--no-gradient-accumulation-fusion",
        refusals.DEFERRED_WGRAD_NEEDS_PIPELINE_AND_FUSION,
    ),
)


@megatron_rule(
    "error",
    example(f"{TP} 2 --tp-comm-overlap", f"{TP} 2 --tp-comm-overlap --sequence-parallel"),
    settings=(_MTP, *flags_of(_NEEDS, _FUSION)),
)
def check(view: MegatronView) -> Iterator[Problem]:
    own_config = view.args.is_mds and not view.program.is_stock
    yield from needs(view, _NEEDS[:-1] if own_config else _NEEDS)
    yield from excludes(view, _FUSION)
    # Megatron asserts this before it applies --use-rotary-position-embeddings.
    if view[_MTP] and view.as_stated(_POSITIONS) not in ("rope", "none"):
        message = f"{view.said(_MTP)} needs {_POSITIONS} rope or none"
        yield from view.refuse(message, f"Give {_POSITIONS} rope.", _MTP)
