"""Seeded jobs as text, with the names of the settings that each states."""

import json
import random


def megatron_job(seed):
    pick = random.Random(seed)
    tensor, pipeline, context = (
        pick.choice([1, 1, 2, 8]),
        pick.choice([1, 1, 2, 4]),
        pick.choice([1, 1, 1, 2]),
    )
    data, micro = pick.choice([1, 2, 3, 8]), pick.choice([1, 2, 4])
    total = micro * data * pipeline * pick.choice([1, 2, 5])
    steps, peak = pick.choice([40, 5000, 300_000]), pick.choice([1e-5, 1.5e-4, 0.003])
    flags = {
        "--num-layers": 16,
        "--hidden-size": 512,
        "--num-attention-heads": 16,
        "--seq-length": 256,
        "--max-position-embeddings": 256,
        "--tensor-model-parallel-size": tensor,
        "--pipeline-model-parallel-size": pipeline,
        "--context-parallel-size": context,
        "--micro-batch-size": micro,
        "--global-batch-size": total,
        "--lr": peak,
        "--lr-decay-style": pick.choice(["constant", "linear", "cosine", "inverse-square-root"]),
    }
    flags |= pick.choice(
        [
            {"--train-iters": steps},
            {"--train-iters": steps, "--lr-warmup-iters": steps // 10, "--lr-decay-iters": steps // 2},
            {"--train-iters": steps, "--lr-warmup-fraction": 0.013},
            {"--train-samples": steps * total + 1, "--lr-warmup-samples": 3 * total + 1},
            {"--train-iters": steps, "--lr-decay-style": "WSD", "--lr-wsd-decay-iters": steps // 5},
        ]
    )
    options = [
        pick.choice([{"--fp16": ""}, {"--bf16": ""}, {"--fp16": "", "--loss-scale": 1024}]),
        {"--min-lr": peak / 10},
        {"--weight-decay": pick.choice([0, 0.1])},
        {"--clip-grad": pick.choice([0, 0.5])},
        {"--adam-beta2": 0.95, "--adam-eps": 1e-6},
        {"--use-distributed-optimizer": ""},
        {"--recompute-activations": ""},
        {"--sequence-parallel": ""},
        {
            "--swiglu": "",
            "--normalization": "RMSNorm",
            "--position-embedding-type": "rope",
            "--hidden-dropout": 0,
        },
        {"--seed": 7, "--log-interval": 10, "--save": "out"},
        {"--no-masked-softmax-fusion": "", "--a-flag-of-some-fork": 3},
    ]
    for option in options:
        flags |= option if pick.random() < 0.5 else {}
    flags |= {"--optimizer": "sgd"} if pick.random() < 0.1 else {}
    line = " ".join(f"{flag} {value}" for flag, value in flags.items())
    world = tensor * pipeline * context * data
    return {"run.sh": f"torchrun --nproc_per_node {world} pretrain_gpt.py {line}"}, list(flags), world


def deepspeed_job(seed):
    pick = random.Random(seed)
    world, micro, stage = pick.choice([1, 2, 6, 64]), pick.choice([1, 4]), pick.choice([0, 1, 2, 3])
    peak, warm = pick.choice([2e-5, 1e-3]), pick.choice([1, 10, 2000])
    warming = {"warmup_num_steps": warm, "warmup_type": pick.choice(["log", "linear"])}
    config = {
        "train_micro_batch_size_per_gpu": micro,
        "train_batch_size": micro * world * pick.choice([1, 3, 8]),
        "zero_optimization": {"stage": stage},
        "optimizer": pick.choice(
            [
                {"type": "AdamW", "params": {"lr": peak, "weight_decay": 0.1, "betas": [0.9, 0.95]}},
                {"type": "Adam", "params": {"lr": peak, "weight_decay": 0.01, "adam_w_mode": False}},
                {"type": "Adam", "params": {"lr": "auto", "weight_decay": "auto"}},
                {"type": "SGD", "params": {"lr": peak, "momentum": 0.9}},
                {"type": "Lamb", "params": {"lr": peak, "max_coeff": 0.3}},
            ]
        ),
    }
    schedulers = [
        {"type": "WarmupLR", "params": {**warming, "warmup_max_lr": peak}},
        {"type": "WarmupDecayLR", "params": {**warming, "warmup_min_lr": peak / 8, "total_num_steps": 9000}},
        {"type": "WarmupCosineLR", "params": {**warming, "total_num_steps": 9000, "cos_min_ratio": 0.1}},
        {"type": "WarmupDecayLR", "params": {"warmup_num_steps": "auto", "total_num_steps": "auto"}},
    ]
    precisions = [
        {"fp16": {"enabled": True, "initial_scale_power": 12, "hysteresis": 1}},
        {"bf16": {"enabled": True}, "fp16": {"enabled": False, "loss_scale": 0}},
        {"bf16": {"enabled": True}, "data_types": {"grad_accum_dtype": "fp32"}},
    ]
    for option in (
        {"scheduler": pick.choice(schedulers)},
        pick.choice(precisions),
        {"gradient_clipping": pick.choice([0, 0.3, "auto"])},
        {"steps_per_print": 5, "prescale_gradients": False, "my_own_section": 1},
    ):
        config |= option if pick.random() < 0.7 else {}
    for option in (
        {"offload_optimizer": {"device": "cpu"}},
        {"offload_param": {"device": "cpu", "pin_memory": True}},
        {"overlap_comm": True, "stage3_max_live_parameters": 1e9},
    ):
        config["zero_optimization"] |= option if pick.random() < 0.3 else {}
    return {"ds.json": json.dumps(config)}, list(_leaves(config)), world


def _leaves(table, prefix=""):
    for name, value in table.items():
        if isinstance(value, dict):
            yield from _leaves(value, f"{prefix}{name}.")
        else:
            yield prefix + name
