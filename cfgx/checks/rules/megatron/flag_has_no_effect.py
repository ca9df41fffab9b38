"""A flag only configures a feature that the job has not turned on.

Megatron accepts it without a warning. Usually the flag that turns the feature on was forgotten. Add that
flag, or remove this one.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem
from cfgx.checks.rules.megatron._examples import example
from cfgx.checks.rules.megatron._pairs import Pair, holds, idle
from cfgx.checks.rules.megatron._view import TP, MegatronView, megatron_rule
from cfgx.frameworks import megatron
from cfgx.frameworks.megatron import MegatronBehaviour

_FULL = "--recompute-granularity full | --checkpoint-activations"
_ROTARY = (
    "--position-embedding-type rope | --position-embedding-type yarn | --position-embedding-type mrope"
    " | --multi-latent-attention"
)


def _each(names: str, terms: str, when: MegatronBehaviour = megatron.ALWAYS) -> list[Pair]:
    return [Pair(name, terms, when) for name in names.split()]


_IDLE = (
    Pair("--sequence-parallel", f"{TP} >1"),
    Pair("--data-parallel-sharding-strategy", "--use-megatron-fsdp | --use-custom-fsdp"),
    Pair("--optimizer-offload-fraction", "--optimizer-cpu-offload"),
    Pair("--recompute-modules", "--recompute-granularity selective | --moe-layer-recompute"),
    *_each("--recompute-method --recompute-num-layers", f"{_FULL} | --recompute-activations"),
    Pair("--checkpoint-num-layers", "--checkpoint-activations"),
    Pair("--deepspeed-activation-checkpointing", "--checkpoint-activations | --recompute-granularity"),
    Pair("--deepspeed_config", "--deepspeed"),
    *_each("--moe-router-topk --moe-aux-loss-coeff --moe-shared-expert-intermediate-size", "--num-experts"),
    *_each(
        "--rotary-base --rotary-percent --use-rope-scaling", _ROTARY, megatron.HAS_POSITION_EMBEDDING_TYPE
    ),
    Pair("--rope-scaling-factor", "--use-rope-scaling"),
    *_each("--q-lora-rank --kv-lora-rank", "--multi-latent-attention"),
    *_each(
        "--fp8-recipe --fp8-amax-history-len --fp8-amax-compute-algo", "--fp8-format", megatron.HAS_FP8_FORMAT
    ),
    Pair("--initial-loss-scale", "--fp16"),
    Pair("--grad-reduce-in-bf16", "--bf16"),
    *_each("--lr-wsd-decay-iters --lr-wsd-decay-samples --lr-wsd-decay-style", "--lr-decay-style WSD"),
    Pair("--lr-warmup-init", "--lr-warmup-iters | --lr-warmup-samples | --lr-warmup-fraction"),
    Pair("--sgd-momentum", "--optimizer sgd"),
)
# Forks load a checkpoint, and turn DeepSpeed on, by flags of their own.
_IDLE_WITHOUT_A_FORK = (
    Pair("--finetune", "--load | --pretrained-checkpoint"),
    Pair("--zero-stage", "--deepspeed"),
)
_STRATEGY = "--data-parallel-sharding-strategy optim_grads"


@megatron_rule(
    "warning",
    example(_STRATEGY, f"{_STRATEGY} --use-megatron-fsdp --ckpt-format fsdp_dtensor --grad-reduce-in-bf16"),
    settings=tuple(pair.first for pair in (*_IDLE, *_IDLE_WITHOUT_A_FORK)),
)
def check(view: MegatronView) -> Iterator[Problem]:
    if view.is_open:
        return
    yield from idle(view, _IDLE if view.has_own_parser else (*_IDLE, *_IDLE_WITHOUT_A_FORK))
    restored, fresh = "--use-checkpoint-opt_param-scheduler", holds(view, "--no-load-optim | --finetune")
    if fresh and view[restored]:
        message = (
            f"{view.spelled(restored)} has no effect, because {fresh[0]} does not load the scheduler state"
        )
        yield view.warn(message, "Remove one of the two.", restored)
    if view["--lr-decay-style"] == "constant" and view["--min-lr"] and view["--min-lr"] != view["--lr"]:
        message = "--min-lr has no effect with --lr-decay-style constant"
        if not view.job.is_wrapped:
            yield view.warn(message, "Choose a style that decays, or remove --min-lr.", "--min-lr")
