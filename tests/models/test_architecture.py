"""The architecture that a reader gives, from Megatron's flags and from a config.json."""

import json

import pytest

from tests.jobs import read

JOB = (
    "torchrun --nproc_per_node 1 pretrain_gpt.py --num-layers 6 --hidden-size 48 --num-attention-heads 4"
    " --num-experts 4 --micro-batch-size 1 --seq-length 16 --train-iters 1"
)


@pytest.mark.parametrize(
    ("flags", "with_experts"),
    [
        ("", [0, 1, 2, 3, 4, 5]),
        ("--moe-layer-freq 2", [0, 2, 4]),
        ("--moe-layer-freq '([0]*2+[1]*4)'", [2, 3, 4, 5]),
        ("--moe-layer-freq '(([0,1]*9999)*9999)'", [1, 3, 5]),
    ],
)
def test_megatrons_layers_with_experts(flags, with_experts):
    layers = read({"run.sh": f"{JOB} {flags}"}).plan.model.implied("dense_layers")
    assert [layer for layer in range(6) if layer not in layers] == with_experts


def test_the_jobs_flags_win_over_its_config():
    config = {"model_type": "deepseek_v3", "kv_lora_rank": 512, "moe_intermediate_size": 24}
    files = {"run.sh": f"{JOB} --multi-latent-attention --q-lora-rank 16", "config.json": json.dumps(config)}
    model = read(files, model="config.json").plan.model
    assert (model.query_rank, model.kv_rank, model.implied("expert_ffn")) == (16, 32, 192)
