"""The flags of a mixture of experts conflict with each other.

A softmax over one chosen expert is always 1, so top-1 routing needs `--moe-router-pre-softmax`. Experts with
biases cannot be split across tensor-parallel ranks. Other features work only with a certain token dispatcher
or score function. The finding says which flag to add or remove.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem
from cfgx.checks.rules.megatron._examples import example
from cfgx.checks.rules.megatron._pairs import Pair, excludes, flags_of, needs
from cfgx.checks.rules.megatron._view import EP, PP, TP, MegatronView, megatron_rule
from cfgx.frameworks import megatron_refusals as refusals

_DISPATCHER, _OVERLAP = "--moe-token-dispatcher-type", "--overlap-moe-expert-parallel-comm"
_BALANCE, _SCORE = "--moe-router-load-balancing-type", "--moe-router-score-function"
_ALL_TO_ALL = f"{_DISPATCHER} alltoall | {_DISPATCHER} flex"
_NEEDS = (
    Pair(f"{EP} >1", "--num-experts", refusals.EXPERT_PARALLEL_NEEDS_EXPERTS),
    Pair("--moe-latent-size", "--num-experts"),
    Pair("--moe-ffn-hidden-size & --moe-layer-freq 1", "--num-experts", refusals.EXPERT_WIDTH_NEEDS_EXPERTS),
    Pair(
        f"--moe-router-topk 1 & {_SCORE} softmax",
        f"--moe-router-pre-softmax | {_BALANCE} sinkhorn",
        refusals.TOP_1_NEEDS_PRE_SOFTMAX,
    ),
    Pair("--moe-router-enable-expert-bias", f"{_SCORE} sigmoid | {_SCORE} sqrtsoftplus"),
    Pair("--moe-router-group-topk", "--moe-router-num-groups & --num-experts"),
    Pair("--moe-pad-expert-input-to-capacity", "--moe-expert-capacity-factor >-1"),
    Pair("--moe-enable-deepep", f"{_DISPATCHER} flex"),
    Pair("--moe-shared-expert-overlap & --moe-shared-expert-intermediate-size", _ALL_TO_ALL),
    Pair("--moe-router-padding-for-fp8", _ALL_TO_ALL),
    Pair("--moe-use-upcycling", "--save"),
    Pair(
        f"--num-experts & {TP} >1 & !--expert-tensor-parallel-size",
        "--disable-bias-linear",
        refusals.SPLIT_EXPERTS_EXCLUDE_BIASES,
    ),
    Pair(
        "--num-experts & --expert-tensor-parallel-size >1",
        "--disable-bias-linear",
        refusals.SPLIT_EXPERTS_EXCLUDE_BIASES,
    ),
    Pair(_OVERLAP, f"{EP} >1"),
    Pair(_OVERLAP, _ALL_TO_ALL),
    Pair(_OVERLAP, "--bf16 | --fp16"),
    Pair(
        f"{_OVERLAP} & {PP} >1",
        "--num-layers-per-virtual-pipeline-stage | --num-virtual-stages-per-pipeline-rank >1"
        " | --pipeline-model-parallel-layout | --hybrid-layer-pattern",
    ),
)
_EXCLUDES = (
    Pair(f"--moe-pad-expert-input-to-capacity & {_DISPATCHER} flex", "--moe-enable-deepep"),
    Pair(
        f"--moe-pad-expert-input-to-capacity & {_DISPATCHER} flex",
        "--moe-flex-dispatcher-backend deepep",
        refusals.CONFIRMED_IN_ONE_RELEASE,
    ),
    Pair("--moe-expert-capacity-factor", f"{_BALANCE} sinkhorn"),
    Pair(_OVERLAP, "--moe-shared-expert-overlap | --recompute-modules moe | --moe-layer-recompute"),
)
_TOP_1 = "--num-experts 8 --moe-aux-loss-coeff 0.01 --moe-router-topk 1"


@megatron_rule(
    "error", example(_TOP_1, f"{_TOP_1} --moe-router-pre-softmax"), settings=flags_of(_NEEDS, _EXCLUDES)
)
def check(view: MegatronView) -> Iterator[Problem]:
    if not view.args.is_mds:
        yield from needs(view, _NEEDS)
        yield from excludes(view, _EXCLUDES)
