"""Two flags exclude each other.

A run is counted either in iterations or in samples, and its warm-up and decay must be counted alike. There is
one 16-bit type, one source of data, one activation and one way to cut a pipeline. Megatron asserts each of
these.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem
from cfgx.checks.rules.megatron._examples import example
from cfgx.checks.rules.megatron._pairs import Pair, excludes, flags_of
from cfgx.checks.rules.megatron._view import CP, PP, View, megatron_rule

_UNITS = (
    Pair("--train-iters", "--train-samples | --lr-decay-samples | --lr-warmup-samples"),
    Pair("--train-samples", "--lr-decay-iters | --lr-warmup-iters"),
    Pair("--train-samples", "--max-steps", "0.21.0"),
    Pair("--lr-warmup-fraction", "--lr-warmup-iters | --lr-warmup-samples"),
    Pair("--lr-warmup-fraction 0.0", "--lr-warmup-iters | --lr-warmup-samples"),
    Pair("--train-iters", "--rampup-batch-size", "1.0..0.17.0,mds"),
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
    Pair("--swiglu", "--squared-relu | --quick-geglu", "0.5.0.."),
    Pair("--multi-latent-attention", "--group-query-attention", "0.16.0.."),
    Pair("--multi-latent-attention", "--rotary-interleaved", "0.11.0.."),
    Pair(_PER_CHUNK, _CHUNKS),
    Pair(_PER_CHUNK, _ENDS, "0.12.0.."),
    Pair(_ENDS, _EXTRAS),
    Pair("--pipeline-model-parallel-layout", f"{_PER_CHUNK} | {_CHUNKS} | {_ENDS} | {_EXTRAS}"),
    Pair("--mock-data", f"--data-path | {_PER_SPLIT}", "0.7.0.."),
    Pair("--data-path", _PER_SPLIT, "0.7.0.."),
    Pair("--data-path", "--data-args-path"),
    Pair("--split", _PER_SPLIT, "0.5.0.."),
    Pair("--deterministic-mode", "--cross-entropy-loss-fusion", "0.9.0.."),
    Pair("--deterministic-mode", "--use-flash-attn", "0.8.0..0.18.0"),
    Pair("--deterministic-mode", "--tp-comm-overlap", "0.21.0"),
    Pair("--enable-cuda-graph", "--external-cuda-graph", "0.14.0.."),
    Pair("--no-pipeline-parallel", f"{PP} >1", "mds"),
    Pair("--use-legacy-models", f"{CP} >1 | --overlap-param-gather", "0.9.0..0.17.0"),
)


@megatron_rule(
    "error",
    example("--lr-warmup-samples 6400", "--lr-warmup-iters 100"),
    settings=flags_of(_UNITS, _OTHERS),
)
def check(view: View) -> Iterator[Problem]:
    yield from excludes(view, _OTHERS)
    if not view["--skip-train"]:
        yield from excludes(view, _UNITS)
