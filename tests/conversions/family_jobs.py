"""A small Megatron job of each family that has a Transformers class, with Megatron's default dropout."""

_LLAMA = "--swiglu --normalization RMSNorm --position-embedding-type rope --disable-bias-linear"
_GROUPED = f"{_LLAMA} --group-query-attention --num-query-groups 2"
UNTIED = "--untie-embeddings-and-output-weights"
_EXPERTS = "--num-experts 4 --moe-router-topk 2"
_LATENT = (
    "--multi-latent-attention --q-lora-rank 32 --kv-lora-rank 16 --qk-head-dim 16 --qk-pos-emb-head-dim 8 "
    "--v-head-dim 16 --qk-layernorm --rope-type rope --no-rope-fusion --norm-epsilon 1e-6"
)
_SHARED = (
    "--moe-ffn-hidden-size 32 --moe-shared-expert-intermediate-size 32 --moe-router-score-function sigmoid"
)
FLAGS = {
    "gpt2": "",
    "gpt_neox": f"--position-embedding-type rope --rotary-percent 0.5 {UNTIED}",
    "llama": _GROUPED,
    "mistral": f"{_GROUPED} --window-size 7,0 {UNTIED}",
    "qwen2": f"{_GROUPED} --add-qkv-bias",
    "qwen3": f"{_GROUPED} --qk-layernorm {UNTIED}",
    "mixtral": f"{_GROUPED} {_EXPERTS} {UNTIED}",
    "qwen3_moe": f"{_GROUPED} --qk-layernorm {_EXPERTS} --moe-ffn-hidden-size 32 {UNTIED}",
    "deepseek_v3": f"{_LLAMA} {_LATENT} {_EXPERTS} {_SHARED} {UNTIED}",
    "megatron-bert": "",
}
TENSOR, PIPELINE = "--tensor-model-parallel-size 2", "--pipeline-model-parallel-size 2"
EXPERT, BALANCED = "--expert-model-parallel-size 2", "--moe-aux-loss-coeff 0.01"


def family_job(family, flags="", world=2):
    program, tokenizer = "pretrain_gpt.py", "NullTokenizer"
    if family == "megatron-bert":
        program, tokenizer = "pretrain_bert.py", "BertWordPieceLowerCase --vocab-file vocab.txt"
    lines = [
        f"torchrun --nproc_per_node {world} {program} {FLAGS[family]}",
        "--num-layers 4 --hidden-size 64 --num-attention-heads 4 --ffn-hidden-size 128",
        "--seq-length 32 --max-position-embeddings 32 --micro-batch-size 2 --global-batch-size 8",
        "--train-iters 100 --lr 1e-3 --lr-warmup-iters 5",
        f"--tokenizer-type {tokenizer} --vocab-size 256 --data-path corpus --split 99,1,0 {flags}",
    ]
    return {"run.sh": "export CUDA_DEVICE_MAX_CONNECTIONS=1\n" + " \\\n  ".join(lines) + "\n"}
