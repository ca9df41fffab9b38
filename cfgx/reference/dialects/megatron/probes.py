"""Small Megatron jobs, from which the reference learns what each key stands for."""

from __future__ import annotations

import json
from collections.abc import Iterator

from cfgx.reference.probes import PEAK_RATE, TOTAL_STEPS, WARMUP_STEPS, WORLD, ProbeJob
from cfgx.reference.sweep import candidates, sample_flag

_BASE = "--micro-batch-size 2 --global-batch-size 64 --lr 1e-3"
_OFFLOADED = {"zero_optimization": {"stage": 2, "offload_optimizer": {"device": "cpu"}}}


def job(flags: str, release: str = "latest", beside: dict[str, str] | None = None) -> ProbeJob:
    shape = "--num-layers 8 --hidden-size 512 --num-attention-heads 8"
    lengths = "--seq-length 256 --max-position-embeddings 256 --vocab-size 1024"
    launch = f"torchrun --nproc_per_node {WORLD} pretrain_gpt.py {shape} {lengths} {flags}\n"
    return ProbeJob(f"megatron@{release}", {"run.sh": launch, **(beside or {})})


PROBES = (
    job(
        f"{_BASE} --train-iters 100 --bf16 --use-distributed-optimizer --clip-grad 0.5 "
        "--weight-decay 0.1 --adam-beta1 0.9 --adam-beta2 0.95 --adam-eps 1e-6 --optimizer adam --seed 7 "
        "--lr-decay-style cosine --lr-warmup-iters 20 --lr-warmup-init 1e-6 --lr-decay-iters 90 "
        "--min-lr 1e-5 "
        "--recompute-granularity full --recompute-method uniform --recompute-num-layers 1"
    ),
    job(
        f"{_BASE} --train-iters 100 --fp16 --initial-loss-scale 4096 --min-loss-scale 2 "
        "--hysteresis 3 --loss-scale-window 500 --tensor-model-parallel-size 2 "
        "--pipeline-model-parallel-size 2 --sequence-parallel --num-layers-per-virtual-pipeline-stage 2 "
        "--lr-warmup-fraction 0.1"
    ),
    job(
        f"{_BASE} --train-samples 6400 --lr-warmup-samples 640 --lr-decay-samples 5120 --bf16 "
        "--context-parallel-size 2 --position-embedding-type rope --rotary-base 10000 --swiglu "
        "--normalization RMSNorm --use-distributed-optimizer --optimizer-cpu-offload "
        "--use-precision-aware-optimizer --optimizer-offload-fraction 0.5 "
        "--group-query-attention --num-query-groups 4"
    ),
    job(
        f"{_BASE} --train-iters 100 --bf16 --num-experts 4 --moe-router-topk 2 "
        "--expert-model-parallel-size 2 --optimizer sgd --sgd-momentum 0.8 --fp8-format hybrid"
    ),
    job(f"{_BASE} --train-iters 100 --fp16 --loss-scale 128"),
    job(f"{_BASE} --train-iters 100 --bf16 --use-megatron-fsdp --ckpt-format fsdp_dtensor"),
    job(
        f"{_BASE} --train-iters 100 --fp16 --deepspeed --deepspeed_config ds.json --zero-stage 2 "
        "--no-pipeline-parallel --cpu-optimizer --checkpoint-activations "
        "--deepspeed-activation-checkpointing",
        "mds",
        {"ds.json": json.dumps({"train_batch_size": 64, "fp16": {"enabled": True}, **_OFFLOADED})},
    ),
)

PLAINEST = job("--micro-batch-size 2 --lr 1e-3 --train-iters 100 --fp16")
BATCH_EXAMPLE = job(f"{_BASE} --train-iters 100 --fp16")
_SHORT_RUN = (
    f"--micro-batch-size 1 --lr {PEAK_RATE} --train-iters {TOTAL_STEPS} --lr-warmup-iters {WARMUP_STEPS}"
)
SCHEDULERS = {
    shape: (f"Megatron {shape}", job(f"{_SHORT_RUN} --lr-decay-style {shape}"))
    for shape in ("cosine", "linear")
}


def sweep() -> Iterator[ProbeJob]:
    for key in candidates("megatron"):
        length = "" if "samples" in key.name else "--train-iters 100"
        yield job(f"{_BASE} {length} --fp16 {sample_flag(key)}", key.until or "latest")
