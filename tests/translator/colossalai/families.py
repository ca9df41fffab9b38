"""Small Megatron jobs of each model family, for the writers of both ColossalAI targets."""

from cfgx.translator.write import write_job
from tests.jobs import read

_RECIPE = """
    --num-layers 4 --hidden-size 64 --num-attention-heads 4 --seq-length 64 --max-position-embeddings 64
    --micro-batch-size 2 --global-batch-size 16 --train-iters 100 --lr 1e-3 --lr-warmup-iters 5
    --tokenizer-type NullTokenizer --vocab-size 255 --mock-data
"""
_LLAMA = """
    --swiglu --ffn-hidden-size 128 --normalization RMSNorm --position-embedding-type rope
    --disable-bias-linear --group-query-attention --num-query-groups 2
"""
_UNTIED = f"{_LLAMA} --untie-embeddings-and-output-weights"
_EXPERTS = f"{_UNTIED} --num-experts 4 --moe-router-topk 2 --moe-token-dispatcher-type alltoall"
FAMILIES = {
    "gpt2": "",
    "llama": _UNTIED,
    "mistral": f"{_UNTIED} --window-size 15,0",
    "qwen2": f"{_LLAMA} --add-qkv-bias",
    "qwen3": f"{_LLAMA} --qk-layernorm",
    "mixtral": f"{_EXPERTS} --moe-router-load-balancing-type none",
    "balanced-mixtral": f"{_EXPERTS} --moe-aux-loss-coeff 0.01",
    "qwen3_moe": f"{_EXPERTS} --qk-layernorm --moe-aux-loss-coeff 0.01",
    "gpt_neox": "--position-embedding-type rope --rotary-percent 0.5 --untie-embeddings-and-output-weights",
    "deepseek_v3": """
        --swiglu --ffn-hidden-size 128 --normalization RMSNorm --norm-epsilon 1e-6 --disable-bias-linear
        --position-embedding-type rope --untie-embeddings-and-output-weights --multi-latent-attention
        --q-lora-rank 32 --kv-lora-rank 16 --qk-head-dim 16 --qk-pos-emb-head-dim 8 --v-head-dim 16
        --qk-layernorm --rope-type rope --no-rope-fusion --num-experts 8 --moe-router-topk 2
        --moe-ffn-hidden-size 32 --moe-shared-expert-intermediate-size 32 --moe-router-score-function sigmoid
        --moe-router-load-balancing-type none --moe-token-dispatcher-type alltoall
    """,
    "bert": "",
}
LAYOUTS = {
    "data": "",
    "tensor": "--tensor-model-parallel-size 2",
    "pipeline": "--pipeline-model-parallel-size 2",
    "sequence": "--tensor-model-parallel-size 2 --sequence-parallel",
    "context": "--context-parallel-size 2",
    "expert": "--expert-model-parallel-size 2",
}


def launch_script(family, layouts, flags="--bf16", ranks=4):
    """`layouts` is one or more names, joined by `+`."""
    program = "pretrain_bert.py" if family == "bert" else "pretrain_gpt.py"
    words = " ".join([_RECIPE, FAMILIES[family], *(LAYOUTS[name] for name in layouts.split("+")), flags])
    command = f"torchrun --nproc_per_node {ranks} {program} {' '.join(words.split())}"
    return f"export CUDA_DEVICE_MAX_CONNECTIONS=1\n{command}\n"


def written(target, *job, **options):
    return write_job(read({"run.sh": launch_script(*job, **options)}), target)
