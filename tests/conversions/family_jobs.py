"""A small Megatron job of each family that has a Transformers class, with Megatron's default dropout."""

_LLAMA = "--swiglu --normalization RMSNorm --position-embedding-type rope --disable-bias-linear"
_GROUPED = f"{_LLAMA} --group-query-attention --num-query-groups 2"
UNTIED = "--untie-embeddings-and-output-weights"
_EXPERTS = "--num-experts 4 --moe-router-topk 2"
FLAGS = {
    "gpt2": "",
    "gpt_neox": f"--position-embedding-type rope --rotary-percent 0.5 {UNTIED}",
    "llama": _GROUPED,
    "mistral": f"{_GROUPED} --window-size 7,0 {UNTIED}",
    "qwen2": f"{_GROUPED} --add-qkv-bias",
    "qwen3": f"{_GROUPED} --qk-layernorm {UNTIED}",
    "mixtral": f"{_GROUPED} {_EXPERTS} {UNTIED}",
    "qwen3_moe": f"{_GROUPED} --qk-layernorm {_EXPERTS} --moe-ffn-hidden-size 32 {UNTIED}",
    "megatron-bert": "",
}
TENSOR, PIPELINE = "--tensor-model-parallel-size 2", "--pipeline-model-parallel-size 2"
EXPERT, BALANCED = "--expert-model-parallel-size 2", "--moe-aux-loss-coeff 0.01"


def family_job(family, flags="", world=2):
    program, tokenizer = "pretrain_gpt.py", "NullTokenizer"
    if family == "megatron-bert":
        program, tokenizer = "pretrain_bert.py", "BertWordPieceLowerCase --vocab-file vocab.txt"
    lines = [
        f"torchrun --nproc_per_node {world} {program} {FLAGS[family]} {flags}",
        "--num-layers 4 --hidden-size 64 --num-attention-heads 4 --ffn-hidden-size 128",
        "--seq-length 32 --max-position-embeddings 32 --micro-batch-size 2 --global-batch-size 8",
        "--train-iters 100 --lr 1e-3 --lr-warmup-iters 5",
        f"--tokenizer-type {tokenizer} --vocab-size 256 --data-path corpus --split 99,1,0",
    ]
    return {"run.sh": "export CUDA_DEVICE_MAX_CONNECTIONS=1\n" + " \\\n  ".join(lines) + "\n"}
