"""Each run is saved at one layout, and continued from the converted checkpoint at another."""

from typing import NamedTuple

RECIPE = """
    --num-layers 4 --hidden-size 24 --ffn-hidden-size 40 --num-attention-heads 4 --seq-length 16
    --max-position-embeddings 16 --hidden-dropout 0 --attention-dropout 0 --init-method-std 0.1
    --tokenizer-type NullTokenizer --vocab-size 100 --make-vocab-size-divisible-by 2 --split 100,0,0
    --micro-batch-size 2 --lr 3e-3 --min-lr 3e-4 --lr-decay-style cosine
    --weight-decay 0.1 --adam-beta2 0.95 --save-interval 3 --eval-iters 0 --num-workers 0
"""
STEPS = "--global-batch-size 4 --train-iters 5 --lr-warmup-iters 2"
ROPE = "--position-embedding-type rope --rotary-base 100"
UNTIED = "--untie-embeddings-and-output-weights"
LLAMA = f"{ROPE} --swiglu --normalization RMSNorm --disable-bias-linear"
GROUPED = f"{LLAMA} --group-query-attention --num-query-groups 2"
EXPERTS = "--num-experts 4 --moe-router-topk 2 --moe-ffn-hidden-size 12 --moe-router-load-balancing-type none"
DEEPSEEK = f"""
    {LLAMA} {UNTIED} {EXPERTS} --multi-latent-attention --q-lora-rank 20 --kv-lora-rank 12 --qk-head-dim 8
    --qk-pos-emb-head-dim 4 --v-head-dim 12 --qk-layernorm --norm-epsilon 1e-6
    --moe-layer-freq '([0]*1+[1]*3)' --moe-shared-expert-intermediate-size 24
    --moe-router-score-function sigmoid
"""
SHARDED = "--use-distributed-optimizer"
BUCKETS = f"{SHARDED} --overlap-grad-reduce --ddp-bucket-size 1500"
TENSOR, PIPELINE, EXPERT = (f"--{kind}-model-parallel-size 2" for kind in ("tensor", "pipeline", "expert"))
OFFLOADED = "--optimizer-cpu-offload --use-precision-aware-optimizer"
FIRST_APART = f"""
    {PIPELINE} {BUCKETS} --num-layers-per-virtual-pipeline-stage 1 --overlap-param-gather
    --overlap-param-gather-with-optimizer-step --ckpt-format torch
"""


class Case(NamedTuple):
    model_type: str | None
    flags: str
    saves: tuple[int, str]
    """The ranks, and the layout's flags."""
    loads: tuple[int, str] = (1, "")
    length: str = STEPS

    @property
    def tolerance(self):
        return 3e-3 if {"--bf16", "--fp16"} & set(self.flags.split()) else 5e-6


CASES = {
    "tied pipeline": Case("gpt2", "", (2, f"{PIPELINE} {BUCKETS}"), (2, TENSOR)),
    "tensor and pipeline": Case(
        "llama", f"{GROUPED} {UNTIED}", (4, f"{TENSOR} {PIPELINE} {BUCKETS}"), (2, SHARDED)
    ),
    "unsharded": Case("qwen2", f"{GROUPED} --add-qkv-bias", (2, TENSOR), (2, f"{PIPELINE} {SHARDED}")),
    "virtual stages": Case(
        "mistral",
        f"{GROUPED} --window-size 7,0",
        (2, f"{PIPELINE} {SHARDED} --num-layers-per-virtual-pipeline-stage 1"),
    ),
    "uneven stages": Case(
        "gpt_neox",
        f"{ROPE} {UNTIED} --rotary-percent 0.7 --rotary-interleaved",
        (2, f"{PIPELINE} {SHARDED} --decoder-first-pipeline-num-layers 3"),
    ),
    "stage without layers": Case(
        "llama", LLAMA, (2, f"{PIPELINE} {SHARDED} --pipeline-model-parallel-layout 'E|t|ttt|L'")
    ),
    "bf16": Case(
        "qwen3", f"{GROUPED} --qk-layernorm --kv-channels 8 --bf16", (2, f"{TENSOR} {BUCKETS}"), (2, TENSOR)
    ),
    "bf16 unsharded": Case("gpt2", "--bf16", (2, PIPELINE), (2, SHARDED)),
    "fp16 with overflows": Case(
        "llama", f"{LLAMA} --initial-loss-scale 524288 --hysteresis 1 --fp16", (2, SHARDED)
    ),
    "expert parallel": Case(
        "mixtral", f"{GROUPED} {UNTIED} {EXPERTS}", (2, f"{EXPERT} {BUCKETS}"), (2, TENSOR)
    ),
    "experts cut by tensor": Case("mixtral", f"{GROUPED} {EXPERTS}", (2, f"{TENSOR} {SHARDED}"), (2, EXPERT)),
    "experts unsharded": Case(
        "qwen3_moe",
        f"{GROUPED} {EXPERTS} --qk-layernorm --moe-layer-freq 2",
        (2, EXPERT),
        (2, f"{EXPERT} {SHARDED}"),
    ),
    "experts in a pipeline": Case(
        "qwen3_moe", f"{GROUPED} {EXPERTS} --qk-layernorm", (4, f"{EXPERT} {PIPELINE} {SHARDED}")
    ),
    "experts of their own size": Case(
        "mixtral", f"{GROUPED} {EXPERTS}", (2, f"{TENSOR} {EXPERT} --expert-tensor-parallel-size 1 {SHARDED}")
    ),
    "latent attention": Case("deepseek_v3", DEEPSEEK, (2, f"{TENSOR} {SHARDED}"), (2, PIPELINE)),
    "router bias": Case(
        "deepseek_v3",
        f"{DEEPSEEK} --moe-router-enable-expert-bias",
        (2, f"{PIPELINE} {SHARDED}"),
        (1, SHARDED),
    ),
    "offloaded": Case("llama", f"{LLAMA} {SHARDED} --bf16", (1, OFFLOADED), (1, OFFLOADED)),
    "an optimizer for the first stage": Case(
        "llama", f"{LLAMA} {UNTIED}", (2, FIRST_APART), (2, FIRST_APART)
    ),
    "sgd": Case("gpt2", "--optimizer sgd", (2, TENSOR)),
    "bert": Case(
        "megatron-bert",
        "--no-bias-gelu-fusion --transformer-impl local",
        (2, f"{TENSOR} {SHARDED}"),
        (2, PIPELINE),
    ),
    "no class": Case(None, "--swiglu", (2, f"{TENSOR} {SHARDED}")),
    "two learning rates": Case("llama", f"{LLAMA} {UNTIED} --decoupled-lr 1e-2", (1, ""), (1, SHARDED)),
    "growing batch": Case(
        "gpt2",
        "",
        (1, SHARDED),
        length="--step-batch-size-schedule '0:2 64:4' --train-iters 5 --lr-warmup-fraction 0.3",
    ),
    "counted in samples": Case(
        "gpt2", "", (1, ""), length="--global-batch-size 4 --train-samples 20 --lr-warmup-samples 6"
    ),
}
