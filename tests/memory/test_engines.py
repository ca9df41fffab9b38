"""The estimate against what the real engines hold."""

import json

import pytest

from cfgx.memory.estimating import estimate
from cfgx.memory.hardware import Hardware
from scripts.measure_memory import MOMENTS, TOLERANCE, measure, run
from scripts.measure_memory_engines.cases import ACTIVATIONS, STATES
from tests.jobs import read

pytestmark = pytest.mark.frameworks

SIZES = {
    "hidden_size": 64, "intermediate_size": 176, "num_hidden_layers": 3, "num_attention_heads": 8,
    "vocab_size": 1000, "max_position_embeddings": 96, "pad_token_id": 0,
}  # fmt: skip
GROUPED = {**SIZES, "num_key_value_heads": 2}
ROUTED = {**GROUPED, "num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 48}
LATENT = {
    "q_lora_rank": 24,
    "kv_lora_rank": 16,
    "qk_rope_head_dim": 4,
    "qk_nope_head_dim": 8,
    "v_head_dim": 12,
}
MODELS = {
    "gpt2": {"n_embd": 64, "n_layer": 3, "n_head": 8},
    "llama": {**GROUPED, "head_dim": 16, "tie_word_embeddings": True},
    **dict.fromkeys(("mistral", "qwen2", "qwen3", "mixtral", "phi3", "olmo2", "granite"), GROUPED),
    **dict.fromkeys(("gemma", "gemma2", "gemma3_text", "starcoder2", "phi"), GROUPED),
    "qwen2_moe": {**ROUTED, "shared_expert_intermediate_size": 80},
    "qwen3_moe": ROUTED,
    "olmoe": {**GROUPED, "num_experts": 4},
    "deepseek_v3": {
        **SIZES, **LATENT, "num_key_value_heads": 8, "n_routed_experts": 8, "n_shared_experts": 1,
        "moe_intermediate_size": 48, "first_k_dense_replace": 1,
    },
    "gpt_neox": SIZES,
    "opt": {**SIZES, "ffn_dim": 176},
    "bloom": {"hidden_size": 64, "n_layer": 3, "n_head": 8, "vocab_size": 1000},
    "gptj": {"n_embd": 64, "n_layer": 3, "n_head": 8, "vocab_size": 1000, "rotary_dim": 4},
}  # fmt: skip


def too_far(rows, keys, limit):
    return {
        (case.name, key): str(pairs[key])
        for case, pairs in rows
        for key in keys
        if abs(pairs[key].error) > limit
    }


def test_deepspeed_holds_what_is_estimated_at_each_stage_and_offload(framework_python):
    chosen = [case for case in STATES if case.name.endswith(("bf16", "offload_optimizer, offload_param"))]
    assert not too_far(measure(framework_python, "deepspeed", chosen), MOMENTS, TOLERANCE)


@pytest.mark.thorough
@pytest.mark.parametrize("engine", dict.fromkeys(case.engine for case in STATES))
def test_model_states_are_within_five_percent(framework_python, engine):
    rows = measure(framework_python, engine, STATES)
    assert not too_far(rows, MOMENTS, TOLERANCE)
    assert not too_far([row for row in rows if "parameters" in row[1]], ["parameters"], 0)


@pytest.mark.thorough
@pytest.mark.parametrize("engine", ["torch", "megatron"])
def test_activations_of_a_plain_gpt_are_within_five_percent(framework_python, engine):
    chosen = [case for case in ACTIVATIONS if case.name.startswith(("GPT", "gpt2", "llama"))]
    assert not too_far(measure(framework_python, engine, chosen), ["saved"], TOLERANCE)


@pytest.mark.thorough
def test_parameter_counts_equal_those_of_transformers(framework_python):
    configs = [{"model_type": name, **config} for name, config in MODELS.items()]
    real = run(framework_python, "torch", [{"kind": "count", "world": 1, "model": each} for each in configs])

    def counted(config):
        files = {"ds.json": {"train_batch_size": 1}, "config.json": json.dumps(config)}
        return estimate(read(files, world_size=1, model="config.json"), Hardware()).parameters

    assert dict(zip(MODELS, map(counted, configs), strict=True)) == {
        name: ranks[0]["parameters"] for name, ranks in zip(MODELS, real, strict=True)
    }
