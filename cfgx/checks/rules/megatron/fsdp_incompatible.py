"""FSDP is combined with a feature that it does not support, or lacks a flag that it needs.

Megatron's own FSDP has its own checkpoint format. Torch's FSDP2 does not support pipeline parallelism, expert
parallelism, fp16, tied embeddings, gradient accumulation fusion or the distributed optimizer. The finding
says which flag to add or remove.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem
from cfgx.checks.rules.megatron._examples import example
from cfgx.checks.rules.megatron._pairs import Pair, excludes, flags_of, needs
from cfgx.checks.rules.megatron._view import EP, PP, TP, MegatronView, megatron_rule
from cfgx.frameworks import megatron_refusals as refusals

_OWN, _TORCH = "--use-megatron-fsdp", "--use-torch-fsdp2"
_NEEDS = (
    Pair(_OWN, "--ckpt-format fsdp_dtensor", refusals.FSDP_NEEDS_OWN_CHECKPOINT_FORMAT),
    Pair("--ckpt-format fsdp_dtensor", _OWN, refusals.FSDP_NEEDS_OWN_CHECKPOINT_FORMAT),
    Pair("--ckpt-format torch_dcp", _TORCH),
    Pair(
        f"{_OWN} & !--megatron-fsdp-version 2",
        "--optimizer adam | --optimizer sgd",
        refusals.CONFIRMED_IN_ONE_RELEASE,
    ),
    Pair(
        "--use-custom-fsdp", "--use-distributed-optimizer", refusals.CUSTOM_FSDP_NEEDS_DISTRIBUTED_OPTIMIZER
    ),
    Pair(_TORCH, "--no-gradient-accumulation-fusion"),
    Pair(_TORCH, "--untie-embeddings-and-output-weights"),
    Pair(_TORCH, "--ckpt-format torch_dist | --ckpt-format torch_dcp"),
    Pair(_TORCH, "--optimizer adam | --optimizer sgd"),
    Pair(
        f"{_OWN} & --bf16 & !--grad-reduce-in-bf16 & --main-grads-dtype fp32",
        "--megatron-fsdp-main-grads-dtype fp32",
        refusals.CONFIRMED_IN_ONE_RELEASE,
    ),
)
_EXCLUDES = (
    Pair(_TORCH, f"{PP} >1 | {EP} >1"),
    Pair(_TORCH, "--fp16"),
    Pair(_TORCH, f"--use-distributed-optimizer | {_OWN}"),
    Pair("--ckpt-format torch_dcp", f"{TP} >1"),
)
_UNFUSED = f"{_TORCH} --no-gradient-accumulation-fusion"


@megatron_rule(
    "error",
    example(_UNFUSED, f"{_UNFUSED} --untie-embeddings-and-output-weights"),
    settings=flags_of(_NEEDS, _EXCLUDES),
)
def check(view: MegatronView) -> Iterator[Problem]:
    yield from needs(view, _NEEDS)
    yield from excludes(view, _EXCLUDES)
