"""The estimate against published formulas and sizes."""

import json

import pytest

from cfgx.memory.estimating import estimate
from cfgx.memory.hardware import Hardware, parse_hardware
from tests.jobs import read


@pytest.mark.parametrize(("stage", "gigabytes"), [(0, 120), (1, 31.4), (2, 16.6), (3, 1.9)])
def test_the_zero_papers_model_states(stage, gigabytes):
    config = {"train_batch_size": 64, "fp16": {"enabled": True}, "zero_optimization": {"stage": stage}}
    found = estimate(read({"ds.json": config}, world_size=64), parse_hardware(parameters="7.5B")).fullest.gpu
    assert round((found.weights + found.gradients + found.optimizer) / 1e9, 1) == gigabytes


@pytest.mark.parametrize(
    ("flags", "factor"),
    [
        ("", 10 + 24 / 8 + 5 * 96 * 2048 / 12288 / 8),
        ("--sequence-parallel", (34 + 5 * 96 * 2048 / 12288) / 8),
        ("--sequence-parallel --recompute-granularity selective", 34 / 8),
        ("--recompute-granularity full --recompute-method uniform --recompute-num-layers 1", 2),
    ],
)
def test_korthikantis_activations_of_the_first_stage_at_175b(flags, factor):
    script = f"""torchrun --nnodes 8 --nproc_per_node 8 pretrain_gpt.py --num-layers 96 --hidden-size 12288
        --num-attention-heads 96 --seq-length 2048 --max-position-embeddings 2048 --vocab-size 51200 --fp16
        --tensor-model-parallel-size 8 --pipeline-model-parallel-size 8 --micro-batch-size 1
        --num-layers-per-virtual-pipeline-stage 4 --global-batch-size 64
        --attention-backend unfused {flags}"""
    first = estimate(read({"run.sh": " ".join(script.split())}), Hardware()).stages[0]
    interleaving = 1 + (8 - 1) / (8 * 3)
    assert first.kept.saved == pytest.approx(2048 * 12288 * 96 * factor * interleaving)


@pytest.mark.parametrize(
    ("config", "billions"),
    [
        (
            {
                "model_type": "gemma3_text",
                "hidden_size": 2560,
                "intermediate_size": 10240,
                "num_hidden_layers": 34,
            },
            3.88,
        ),
        (
            {
                "model_type": "t5",
                "d_model": 1024,
                "d_kv": 128,
                "d_ff": 16384,
                "num_layers": 24,
                "num_heads": 32,
                "vocab_size": 32128,
            },
            2.85,
        ),
        (
            {
                "model_type": "falcon",
                "hidden_size": 4544,
                "num_hidden_layers": 32,
                "num_attention_heads": 71,
                "vocab_size": 65024,
                "multi_query": True,
            },
            6.92,
        ),
    ],
)
def test_published_sizes(config, billions):
    files = {"ds.json": {"train_batch_size": 1}, "config.json": json.dumps(config)}
    found = estimate(read(files, world_size=1, model="config.json"), Hardware())
    assert round(found.parameters / 1e9, 2) == billions


def counted(config, **options):
    files = {"ds.json": {"train_batch_size": 1}, "config.json": json.dumps(config)}
    return estimate(read(files, world_size=1, model="config.json", **options), Hardware()).parameters


def usual_sizes(layers, hidden, heads, vocab):
    return {
        "num_hidden_layers": layers,
        "hidden_size": hidden,
        "num_attention_heads": heads,
        "vocab_size": vocab,
    }


OPT_350M = {"model_type": "opt", "word_embed_proj_dim": 512, "do_layer_norm_before": False}
T5_SMALL = {"model_type": "t5", "num_layers": 6, "d_model": 512, "num_heads": 8, "vocab_size": 32128}


@pytest.mark.parametrize(
    ("config", "parameters"),
    [
        (OPT_350M | usual_sizes(24, 1024, 16, 50272), 331_196_416),
        ({"model_type": "bert"} | usual_sizes(12, 768, 12, 30522), 110_106_428),
        (T5_SMALL, 60_506_624),
    ],
)
def test_published_counts(config, parameters):
    assert counted(config) == parameters


def test_a_given_key_wins_over_the_config():
    config = {"model_type": "qwen3", "attention_bias": False, "head_dim": 8} | usual_sizes(2, 32, 4, 128)
    config["num_key_value_heads"] = 4
    assert counted(config, given={"model.qkv_bias": "true"}) - counted(config) == 2 * 3 * 32


def test_tensor_parallelism_splits_a_decoders_cross_attention():
    def held(tensor):
        script = f"""torchrun --nproc_per_node 2 pretrain_t5.py --num-layers 12 --hidden-size 768
            --num-attention-heads 12 --encoder-seq-length 512 --decoder-seq-length 128 --vocab-size 30720
            --max-position-embeddings 512 --micro-batch-size 1 --tensor-model-parallel-size {tensor}"""
        return estimate(read({"run.sh": " ".join(script.split())}), Hardware()).stages[0].parameters

    assert held(2) / held(1) == pytest.approx(0.5, abs=0.01)
