"""The runs that are moved. Each is a Megatron launch, first written for the framework that saves."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from .faults import TOKENS

FRAMEWORKS = {
    "megatron": "Megatron",
    "deepspeed": "DeepSpeed",
    "colossalai": "ColossalAI",
    "huggingface": "Trainer",
}
SAVED_AFTER, STEPS = 3, 8
TOLERANCES = {"fp32": 5e-6, "bf16": 3e-3}
RECIPE = f"""
    --num-layers 2 --hidden-size 32 --ffn-hidden-size 48 --num-attention-heads 4 --seq-length 16
    --max-position-embeddings 16 --hidden-dropout 0 --attention-dropout 0 --init-method-std 0.1
    --mock-data --tokenizer-type NullTokenizer --vocab-size {TOKENS} --eval-iters 0 --eval-interval 1000
    --micro-batch-size 2 --global-batch-size 8 --train-iters {STEPS} --save-interval {SAVED_AFTER}
    --lr 3e-3 --min-lr 3e-4 --lr-decay-style cosine --lr-warmup-iters 2
    --weight-decay 0.1 --adam-beta2 0.95 --clip-grad 1.0
"""
LLAMA = """
    --normalization RMSNorm --swiglu --disable-bias-linear --position-embedding-type rope
    --group-query-attention --num-query-groups 2 --untie-embeddings-and-output-weights
"""
EXPERTS = "--num-experts 4 --moe-router-topk 2 --moe-router-load-balancing-type none"
SHARDED = "--use-distributed-optimizer"


class Source(NamedTuple):
    title: str
    dialect: str
    flags: str
    ranks: int = 2
    dtype: str = "fp32"
    values: Mapping[str, object] | None = None
    engine: str | None = None
    other_ranks: tuple[str, int] | None = None
    """A framework in which it also goes on with that many ranks."""
    has_round_trip: bool = False
    has_faults: bool = False


SOURCES = {
    "megatron": Source(
        "Llama, 2 data ranks, distributed optimizer", "megatron", f"{LLAMA} {SHARDED}",
        other_ranks=("deepspeed", 4), has_round_trip=True, has_faults=True,
    ),
    "megatron-bf16": Source(
        "Qwen2 in bf16, tensor 2", "megatron",
        f"{LLAMA} --add-qkv-bias --bf16 --tensor-model-parallel-size 2 {SHARDED}", dtype="bf16",
        has_round_trip=True,
    ),
    "deepspeed": Source(
        "GPT-2, tied, ZeRO-2", "deepspeed", SHARDED, values={"sharding.stage": 2},
        other_ranks=("colossalai", 1),
    ),
    "colossalai": Source(
        "Qwen3, pipeline 2", "colossalai", f"{LLAMA} --qk-layernorm --pipeline-model-parallel-size 2",
        other_ranks=("huggingface", 4),
    ),
    "huggingface": Source(
        "Mixtral, FSDP2", "huggingface", f"{LLAMA} {EXPERTS} {SHARDED}", engine="fsdp2",
        other_ranks=("megatron", 1),
    ),
}  # fmt: skip
