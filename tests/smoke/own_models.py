"""Models as Megatron's flags and a config.json each state them, written without cfgx's translation."""

import shlex

SIZES = "--num-layers 12 --hidden-size 768 --num-attention-heads 12 --max-position-embeddings 1024"
RECIPE = """--micro-batch-size 2 --global-batch-size 8 --train-iters 100 --lr 1e-3 --weight-decay 0.1
    --lr-decay-style cosine --lr-warmup-iters 10 --seq-length 1024 --vocab-size 32000"""
LLAMA = f"""{SIZES} --ffn-hidden-size 2048 --swiglu --normalization RMSNorm --position-embedding-type rope
    --disable-bias-linear --untie-embeddings-and-output-weights --hidden-dropout 0 --attention-dropout 0
    --group-query-attention --num-query-groups 4"""
EXPERTS = "--num-experts 8 --moe-router-topk 2"
USUAL = {
    "num_hidden_layers": 12,
    "hidden_size": 768,
    "num_attention_heads": 12,
    "intermediate_size": 3072,
    "max_position_embeddings": 1024,
    "vocab_size": 32000,
    "training_sequence_length": 1024,
}
LIKE_LLAMA = USUAL | {
    "intermediate_size": 2048,
    "num_key_value_heads": 4,
    "rms_norm_eps": 1e-5,
    "rope_theta": 10000.0,
}
LLAMA_3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 8192,
}

PAIRS = {
    "gpt2": (SIZES, {"model_type": "gpt2", "vocab_size": 32000, "training_sequence_length": 1024}),
    "gpt_neox": (
        f"""{SIZES} --position-embedding-type rope --rotary-percent 0.25 --no-bias-gelu-fusion
            --untie-embeddings-and-output-weights""",
        USUAL | {"model_type": "gpt_neox", "use_parallel_residual": False},
    ),
    "llama": (LLAMA, LIKE_LLAMA | {"model_type": "llama"}),
    "llama 3": (
        f"{LLAMA} --rotary-base 500000 --use-rope-scaling --rotary-interleaved",
        LIKE_LLAMA | {"model_type": "llama", "rope_theta": 500000.0, "rope_scaling": LLAMA_3},
    ),
    "mistral": (
        f"{LLAMA} --window-size 255,0",
        LIKE_LLAMA | {"model_type": "mistral", "sliding_window": 256},
    ),
    "qwen2": (f"{LLAMA} --add-qkv-bias", LIKE_LLAMA | {"model_type": "qwen2"}),
    "qwen3": (f"{LLAMA} --qk-layernorm --kv-channels 128", LIKE_LLAMA | {"model_type": "qwen3"}),
    "mixtral": (f"{LLAMA} {EXPERTS}", LIKE_LLAMA | {"model_type": "mixtral"}),
    "qwen3_moe": (
        f"{LLAMA} {EXPERTS} --qk-layernorm --moe-ffn-hidden-size 256 --moe-layer-freq [0,1]*6",
        LIKE_LLAMA
        | {"model_type": "qwen3_moe", "num_experts": 8, "num_experts_per_tok": 2, "norm_topk_prob": True}
        | {"moe_intermediate_size": 256, "decoder_sparse_step": 2},
    ),
    "deepseek_v3": (
        """--num-layers 61 --hidden-size 7168 --num-attention-heads 128 --ffn-hidden-size 18432 --swiglu
            --max-position-embeddings 4096 --normalization RMSNorm --norm-epsilon 1e-6 --disable-bias-linear
            --position-embedding-type rope --untie-embeddings-and-output-weights --multi-latent-attention
            --q-lora-rank 1536 --kv-lora-rank 512 --qk-head-dim 128 --qk-pos-emb-head-dim 64 --v-head-dim 128
            --qk-layernorm --rope-type rope --no-rope-fusion
            --num-experts 256 --moe-router-topk 8 --moe-ffn-hidden-size 2048
            --moe-layer-freq [0]*3+[1]*58 --moe-shared-expert-intermediate-size 2048
            --moe-router-score-function sigmoid --moe-router-num-groups 8 --moe-router-group-topk 4
            --moe-router-topk-scaling-factor 2.5 --hidden-dropout 0 --attention-dropout 0""",
        {"model_type": "deepseek_v3", "vocab_size": 32000, "training_sequence_length": 1024},
    ),
    "bert": (
        f"{SIZES} --no-bias-gelu-fusion",
        USUAL | {"model_type": "megatron-bert", "layer_norm_eps": 1e-5},
    ),
}


def megatron(name, more="", **others):
    argv = shlex.split(f"{RECIPE} {PAIRS[name][0]} {more}")
    family = "bert" if name == "bert" else "gpt"
    return {"driver": "megatron", "argv": argv, "world_size": 1, "family": family} | others


def plain(name, **changes):
    """The same recipe in a plain PyTorch loop."""
    return {
        "driver": "reference",
        "model_config": PAIRS[name][1] | changes,
        "optimizer": {"call": "torch.optim.AdamW", "kwargs": {"lr": 1e-3, "weight_decay": 0.1}},
        "no_decay": {"vectors": True},
        "scheduler": {"call": "transformers.get_cosine_schedule_with_warmup", "args": [10, 100]},
        "clip": 1.0,
        "steps": 100,
        "world_size": 1,
        "micro_batch": 2,
        "accumulation": 4,
    }
