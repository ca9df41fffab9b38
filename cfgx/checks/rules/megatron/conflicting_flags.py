"""Two flags cannot be used together.

A run is counted either in iterations or in samples, and its warm-up and decay must be counted in the same
unit. A job can have only one 16-bit type, one source of data, one activation function and one way to split
the pipeline. Megatron asserts each of these. Remove one of the two flags.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem
from cfgx.checks.rules.megatron._examples import example
from cfgx.checks.rules.megatron._pairs import Pair, excludes, flags_of
from cfgx.checks.rules.megatron._view import CP, PP, MegatronView, megatron_rule
from cfgx.frameworks import megatron_refusals as refusals

_UNITS = (
    Pair("--train-iters", "--train-samples | --lr-decay-samples | --lr-warmup-samples"),
    Pair("--train-samples", "--lr-decay-iters | --lr-warmup-iters"),
    Pair("--train-samples", "--max-steps", refusals.CONFIRMED_IN_ONE_RELEASE),
    Pair("--lr-warmup-fraction", "--lr-warmup-iters | --lr-warmup-samples"),
    Pair("--lr-warmup-fraction 0.0", "--lr-warmup-iters | --lr-warmup-samples"),
    Pair("--train-iters", "--rampup-batch-size", refusals.RAMPUP_EXCLUDES_TRAIN_ITERS),
    Pair("--override-opt_param-scheduler", "--use-checkpoint-opt_param-scheduler"),
)
_ENDS = "--decoder-first-pipeline-num-layers | --decoder-last-pipeline-num-layers"
_EXTRAS = "--account-for-embedding-in-pipeline-split | --account-for-loss-in-pipeline-split"
_PER_CHUNK, _CHUNKS = "--num-layers-per-virtual-pipeline-stage", "--num-virtual-stages-per-pipeline-rank"
_PER_SPLIT = "--train-data-path | --valid-data-path | --test-data-path"
_OTHERS = (
    Pair("--fp16", "--bf16"),
    Pair("--step-batch-size-schedule", "--global-batch-size"),
    Pair("--num-layers", "--encoder-num-layers"),
    Pair("--seq-length", "--encoder-seq-length"),
    Pair("--swiglu", "--squared-relu | --quick-geglu", refusals.ONE_ACTIVATION_ONLY),
    Pair(
        "--multi-latent-attention", "--group-query-attention", refusals.LATENT_ATTENTION_EXCLUDES_QUERY_GROUPS
    ),
    Pair(
        "--multi-latent-attention",
        "--rotary-interleaved",
        refusals.LATENT_ATTENTION_EXCLUDES_INTERLEAVED_ROPE,
    ),
    Pair(_PER_CHUNK, _CHUNKS),
    Pair(_PER_CHUNK, _ENDS, refusals.CHUNK_SIZE_EXCLUDES_UNEVEN_STAGES),
    Pair(_ENDS, _EXTRAS),
    Pair("--pipeline-model-parallel-layout", f"{_PER_CHUNK} | {_CHUNKS} | {_ENDS} | {_EXTRAS}"),
    Pair("--mock-data", f"--data-path | {_PER_SPLIT}", refusals.ONE_DATA_SOURCE_ONLY),
    Pair("--data-path", _PER_SPLIT, refusals.ONE_DATA_SOURCE_ONLY),
    Pair("--data-path", "--data-args-path"),
    Pair("--split", _PER_SPLIT, refusals.SPLIT_EXCLUDES_SPLIT_PATHS),
    Pair("--deterministic-mode", "--cross-entropy-loss-fusion", refusals.DETERMINISM_EXCLUDES_FUSED_LOSS),
    Pair("--deterministic-mode", "--use-flash-attn", refusals.DETERMINISM_EXCLUDES_FLASH_ATTENTION),
    Pair("--deterministic-mode", "--tp-comm-overlap", refusals.CONFIRMED_IN_ONE_RELEASE),
    Pair("--enable-cuda-graph", "--external-cuda-graph", refusals.ONE_CUDA_GRAPH_KIND_ONLY),
    Pair("--no-pipeline-parallel", f"{PP} >1", refusals.ONLY_IN_DEEPSPEED_FORK),
    Pair(
        "--use-legacy-models",
        f"{CP} >1 | --overlap-param-gather",
        refusals.LEGACY_MODELS_EXCLUDE_CORE_FEATURES,
    ),
)


@megatron_rule(
    "error",
    example("--lr-warmup-samples 6400", "--lr-warmup-iters 100"),
    settings=flags_of(_UNITS, _OTHERS),
)
def check(view: MegatronView) -> Iterator[Problem]:
    yield from excludes(view, _OTHERS)
    if not view["--skip-train"]:
        yield from excludes(view, _UNITS)
