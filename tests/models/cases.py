"""Models as Megatron's flags and as Transformers configs, small enough to build, with each trait acting."""

import json

from cfgx.translator.ledger import build_ledger
from cfgx.translator.model_config import PATH
from cfgx.translator.write import write_job
from tests.jobs import read

SEQUENCE = 32
SIZES = (
    f"--num-layers 3 --hidden-size 48 --num-attention-heads 4 --ffn-hidden-size 80 --seq-length {SEQUENCE}"
    " --max-position-embeddings 64 --hidden-dropout 0 --attention-dropout 0 --init-method-std 0.1"
    " --tokenizer-type NullTokenizer --vocab-size 100"
)
RECIPE = "--micro-batch-size 2 --global-batch-size 2 --train-iters 10 --lr 1e-3 --mock-data"
ROPE = "--position-embedding-type rope --untie-embeddings-and-output-weights"
GATED = "--swiglu --normalization RMSNorm --disable-bias-linear"
LLAMA = f"{ROPE} {GATED}"
GROUPED = "--group-query-attention --num-query-groups 2"
EXPERTS = "--num-experts 8 --moe-router-topk 2 --moe-ffn-hidden-size 24"
LATENT = (
    "--multi-latent-attention --q-lora-rank 20 --kv-lora-rank 12 --qk-head-dim 8 --qk-pos-emb-head-dim 16"
    " --v-head-dim 12 --qk-layernorm --norm-epsilon 1e-6"
)
DEEPSEEK = (
    f"{LLAMA} {LATENT} --num-experts 16 --moe-router-topk 4 --moe-ffn-hidden-size 24"
    " --moe-shared-expert-intermediate-size 48 --moe-layer-freq '([0]*1+[1]*2)'"
    " --moe-router-score-function sigmoid --moe-router-topk-scaling-factor 2.5"
    " --moe-router-num-groups 4 --moe-router-group-topk 2"
)

# The first word of each name is the model_type that it has to be written as.
FLAGS = {
    "gpt2": "",
    "gpt2 with the exact GELU, untied": "--no-bias-gelu-fusion --untie-embeddings-and-output-weights",
    "gpt2 with squared ReLU": "--squared-relu --no-bias-gelu-fusion",
    "gpt_neox": f"{ROPE} --rotary-percent 0.5 --rotary-base 100",
    "gpt_neox interleaved": f"{ROPE} --rotary-percent 0.5 --rotary-interleaved",
    "llama 2": LLAMA,
    "llama tied, with biases": "--use-rotary-position-embeddings --swiglu --normalization RMSNorm",
    "llama 3.2": f"{LLAMA} {GROUPED} --rotary-base 500000 --use-rope-scaling --rope-scaling-factor 32",
    "llama with linear scaling": f"{LLAMA} --rotary-seq-len-interpolation-factor 2",
    "llama with YaRN": (
        f"{GATED} --position-embedding-type yarn --rotary-scaling-factor 4 --mscale 1.5 --mscale-all-dim 0.5"
        " --yarn-original-max-position-embeddings 64 --yarn-beta-fast 8"
    ),
    "mistral": f"{LLAMA} {GROUPED} --window-size 7,0 --kv-channels 16",
    "qwen2": f"{LLAMA} {GROUPED} --add-qkv-bias",
    "qwen2 with a window": f"{LLAMA} --add-qkv-bias --window-size 7,0",
    "qwen3 interleaved": f"{LLAMA} {GROUPED} --qk-layernorm --kv-channels 16 --rotary-interleaved",
    "mixtral": f"{LLAMA} {GROUPED} {EXPERTS} --moe-aux-loss-coeff 0.02",
    "qwen3_moe": f"{LLAMA} {EXPERTS} --qk-layernorm --moe-router-pre-softmax --moe-aux-loss-coeff 0.02",
    "qwen3_moe with a dense layer": f"{LLAMA} {EXPERTS} --qk-layernorm --moe-layer-freq 2",
    "deepseek_v3": DEEPSEEK,
    "deepseek_v3 with YaRN": (
        f"{DEEPSEEK} --rotary-scaling-factor 8 --original-max-position-embeddings 256 --mscale-all-dim 0.7"
    ),
    "deepseek_v3 with another epsilon": f"{DEEPSEEK} --norm-epsilon 1e-3",
    "deepseek_v3 without experts": f"{LLAMA} {LATENT}",
    "megatron-bert": "--no-bias-gelu-fusion",
    "megatron-bert with the fused GELU": "",
}

_SMALL = {
    "num_hidden_layers": 3,
    "hidden_size": 48,
    "num_attention_heads": 4,
    "intermediate_size": 80,
    "vocab_size": 128,
    "max_position_embeddings": 64,
    "initializer_range": 0.1,
}
_GROUPED = {**_SMALL, "num_key_value_heads": 2}
_LLAMA3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 8192,
}
_YARN = {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 16}
# What these leave out is the class's default.
_CONFIGS = {
    "gpt2": {"n_layer": 3, "n_embd": 48, "n_head": 4, "n_positions": 64, "vocab_size": 100},
    "gpt_neox": {**_SMALL, "use_parallel_residual": False, "rotary_pct": 0.5, "rotary_emb_base": 100},
    "llama 2": _SMALL,
    "llama 3.1": {**_GROUPED, "rope_theta": 5e5, "rope_scaling": _LLAMA3, "tie_word_embeddings": True},
    "mistral": {**_GROUPED, "sliding_window": 8, "head_dim": 16},
    "qwen2 with YaRN": {**_GROUPED, "rope_scaling": _YARN},
    "qwen3": {**_GROUPED, "head_dim": 16},
    "mixtral": {**_GROUPED, "sliding_window": 8},
    "mixtral of one layer": {**_GROUPED, "num_hidden_layers": 1, "output_router_logits": True},
    "qwen3_moe": {**_GROUPED, "num_experts": 16, "moe_intermediate_size": 24, "decoder_sparse_step": 2},
    "deepseek_v3": {
        **_SMALL,
        "num_key_value_heads": 4,
        "q_lora_rank": 20,
        "kv_lora_rank": 12,
        "qk_nope_head_dim": 8,
        "qk_rope_head_dim": 16,
        "v_head_dim": 12,
        "first_k_dense_replace": 1,
        "n_routed_experts": 32,
        "moe_intermediate_size": 8,
        "rope_scaling": {**_YARN, "mscale": 1.0, "mscale_all_dim": 1.0, "beta_fast": 32, "beta_slow": 1},
    },
    "megatron-bert": _SMALL,
}
CONFIGS = {name: {"model_type": name.split()[0], **config} for name, config in _CONFIGS.items()}
TRAINER = (
    "torchrun --nproc_per_node 1 run_clm.py --output_dir out --do_train --per_device_train_batch_size 2"
    " --learning_rate 1e-4 --max_steps 10"
)


def megatron_job(flags, program="gpt"):
    return read({"run.sh": f"torchrun --nproc_per_node 1 pretrain_{program}.py {SIZES} {RECIPE} {flags}"})


def named_job(name):
    return megatron_job(FLAGS[name], "bert" if "bert" in name else "gpt")


def trainer_job(config):
    files = {"run.sh": TRAINER, "config.json": config}
    return read(files, model="config.json", given={"model.sequence": str(SEQUENCE)})


def config_of(reading):
    """The config.json that a job is written with, and the ledger."""
    output = write_job(reading, "deepspeed")
    return json.loads(output.files[PATH]), build_ledger(output)


def flags_of(reading):
    """A job as it reads once it is written for Megatron, and the ledger."""
    output = write_job(reading, "megatron")
    given = dict.fromkeys(output.inputs, "given")
    return read(output.files, given=given), build_ledger(output)
