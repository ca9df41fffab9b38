"""Each side builds the job's own model, and a planted fault is blamed on its setting."""

import subprocess

import pytest

from cfgx.smoke.bundle import compare_bundle, write_bundle
from tests.smoke.jobs import REFERENCE, module
from tests.smoke.own_models import LLAMA_3, PAIRS, megatron, plain

pytestmark = pytest.mark.frameworks

# The model, what is changed in Megatron's flags or in the config.json, and the setting to blame.
AT_FULL_SIZE = [
    ("llama", {"num_hidden_layers": 24}, "model.layers"),
    ("llama", {"num_attention_heads": 24}, "model.heads"),
    ("llama", {"num_key_value_heads": 2}, "model.kv_heads"),
    ("llama", {"intermediate_size": 2304}, "model.ffn"),
    ("llama", {"vocab_size": 31999}, "model.vocab"),
    ("llama", {"training_sequence_length": 512}, "model.sequence"),
    ("llama", {"hidden_act": "gelu"}, "model.activation"),
    ("llama", {"tie_word_embeddings": True}, "model.tied"),
    ("llama", {"rms_norm_eps": 1e-6}, "model.norm_eps"),
    ("llama", {"rope_theta": 500000.0}, "model.rope_base"),
    ("llama", {"rope_scaling": LLAMA_3}, "model.rope_scaling"),
    ("llama", {"attention_bias": True, "mlp_bias": True}, "model.bias"),
    ("llama", "--add-qkv-bias", "model.qkv_bias"),
    ("llama", "--qk-layernorm", "model.qk_norm"),
    ("llama", "--rotary-percent 0.5", "model.rope_fraction"),
    ("llama 3", "--rope-scaling-factor 32", "model.rope_factor"),
    ("mistral", {"sliding_window": 255}, "model.window"),
    ("mistral", "--window-attn-skip-freq 4", "model.unwindowed_layers"),
    ("gpt2", "--no-bias-gelu-fusion", "model.activation"),
    ("gpt2", {"n_positions": 2048}, "model.max_positions"),
    ("gpt_neox", {"use_parallel_residual": True}, "model.parallel_residual"),
    ("mixtral", "--moe-ffn-hidden-size 512", "model.expert_ffn"),
    ("mixtral", {"num_experts_per_tok": 3}, "model.experts_per_token"),
    ("mixtral", "--moe-router-score-function sigmoid", "model.router"),
    ("mixtral", "--moe-shared-expert-intermediate-size 512", "model.shared_ffn"),
    ("qwen3_moe", {"norm_topk_prob": False}, "model.router_normalized"),
    ("qwen3_moe", {"decoder_sparse_step": 3}, "model.dense_layers"),
    ("bert", {"architectures": ["MegatronBertForMaskedLM"]}, "objective.sentence_order"),
]
IN_TRAINING = [
    ("gpt2", {"attn_pdrop": 0.0}, "model.attention_dropout"),
    ("gpt2", {"resid_pdrop": 0.2}, "model.hidden_dropout"),
    ("gpt2", {"embd_pdrop": 0.0}, "model.embedding_dropout"),
    ("gpt2", {"initializer_range": 0.021}, "model.init_std"),
    ("gpt2", "--embedding-init-method-std 0.03", "model.embedding_init_std"),
    ("llama", {}, "model.output_init"),
]

FORWARD = "loss = engine(**{key: value.to(engine.device) for key, value in next(batches).items()}).loss"
SETUP = "    if RECOMPUTE:"
# What a setup module's code does wrong, as the text that is replaced and its replacement.
IN_WRITTEN_CODE = {
    "labels that are not shifted": (
        FORWARD,
        "b = next(batches); logits = engine(b['input_ids']).logits.transpose(1, 2); "
        "loss = torch.nn.functional.cross_entropy(logits, b['labels'])",
        "objective.kind",
    ),
    "labels that are not masked": (
        FORWARD,
        "tokens = next(batches)['input_ids']; loss = engine(tokens, labels=tokens).loss",
        "objective.kind",
    ),
    "a head that is untied": (
        SETUP,
        f"    model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight.detach().clone())\n{SETUP}",
        "model.tied",
    ),
    "dropout that the attention function is not given": (
        SETUP,
        f"    for layer in model.model.layers: layer.self_attn.attention_dropout = 0.0\n{SETUP}",
        "model.attention_dropout",
    ),
}


def named(case):
    return f"{case[0]} {case[2]}"


def planted(name, change):
    return (
        (megatron(name, change), plain(name))
        if isinstance(change, str)
        else (megatron(name), plain(name, **change))
    )


def blamed(verdict):
    assert verdict.status == "failed", (verdict.gaps, verdict.faults)
    assert not verdict.faults
    return {each.setting for each in verdict.differences if each.effect == "fails"}


@pytest.mark.parametrize("name", PAIRS)
def test_the_same_model_has_the_same_shapes_and_logits(smoke, name):
    verdict = smoke.compare_models(megatron(name), plain(name))
    assert verdict.status == "passed", (verdict.differences, verdict.gaps)
    assert verdict.covered["model"] == "compared"


@pytest.mark.parametrize("case", AT_FULL_SIZE, ids=named)
def test_a_fault_in_shapes_or_logits_is_blamed_on_its_setting(smoke, case):
    assert blamed(smoke.compare_models(*planted(*case[:2]))) == {case[2]}


@pytest.mark.parametrize("case", IN_TRAINING, ids=named)
def test_a_fault_that_random_streams_hide_is_observed(smoke, case):
    verdict = smoke.verify(*planted(*case[:2]))
    assert blamed(verdict) == {case[2]}
    assert "steps 8 to 13 train the same in fp32" in verdict.checked


@pytest.mark.parametrize("fault", IN_WRITTEN_CODE)
def test_a_fault_in_a_setup_modules_code_is_caught(smoke, tmp_path, fault):
    *edit, setting = IN_WRITTEN_CODE[fault]
    config = PAIRS["llama"][1] | {"tie_word_embeddings": True, "attention_dropout": 0.1}
    alone = [("WORLD_SIZE = 16", "WORLD_SIZE = 1"), ('"stage": 1', '"stage": 0')]
    job = {"model_config": config, "world_size": 1}
    assert blamed(smoke.verify(REFERENCE | job, module(tmp_path, edit, *alone) | job)) == {setting}


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("world", "tensor"), [(2, ""), (4, "--tensor-model-parallel-size 2 --sequence-parallel")]
)
def test_experts_train_the_same_when_split_among_ranks(smoke, world, tensor):
    split = f"--expert-model-parallel-size 2 {tensor}"
    environment = {"CUDA_DEVICE_MAX_CONNECTIONS": "1"}
    target = megatron(
        "qwen3_moe", f"{split} --use-distributed-optimizer", world_size=world, environment=environment
    )
    verdict = smoke.verify(megatron("qwen3_moe"), target)
    assert verdict.status == "passed", (verdict.differences, verdict.gaps, verdict.faults)


def test_the_model_trains_the_same_when_split_and_tied_across_stages(smoke):
    split = "--tensor-model-parallel-size 2 --pipeline-model-parallel-size 2"
    environment = {"CUDA_DEVICE_MAX_CONNECTIONS": "1"}
    verdict = smoke.verify(megatron("gpt2", split, world_size=4, environment=environment), plain("gpt2"))
    assert verdict.status == "passed", (verdict.differences, verdict.gaps, verdict.faults)


def test_recomputation_does_not_move_a_dropout_site(smoke):
    verdict = smoke.verify(megatron("gpt2"), plain("gpt2") | {"recompute": True})
    assert verdict.status == "passed", (verdict.differences, verdict.gaps, verdict.faults)


def test_berts_own_loss_trains_the_same(smoke):
    verdict = smoke.verify(megatron("bert"), plain("bert"))
    assert blamed(verdict) == {"model.output_init"}
    assert "steps 8 to 13 train the same in fp32" in verdict.checked


@pytest.mark.parametrize(
    ("ours", "theirs", "setting"),
    [(0, 0.01, "model.balance_loss"), (0.01, 0.02, "model.balance_coefficient")],
)
def test_another_balancing_loss_is_caught(smoke, ours, theirs, setting):
    sides = (megatron("mixtral", f"--moe-aux-loss-coeff {each}") for each in (ours, theirs))
    assert blamed(smoke.verify(*sides)) == {setting}


def test_a_mean_over_tokens_is_told_from_a_mean_over_micro_batches(smoke):
    by_token = megatron("llama", "--calculate-per-token-loss", loss_mean="token")
    assert blamed(smoke.verify(megatron("llama", loss_mean="micro-batch"), by_token)) == {"batch.loss_mean"}


def test_a_model_that_cannot_be_built_makes_the_verdict_partial(smoke):
    verdict = smoke.compare_models(megatron("llama", "--mtp-num-layers 1"), plain("llama"))
    assert (verdict.status, verdict.covered["model"]) == ("partial", "not-compared")
    assert "--mtp-num-layers" in verdict.gaps[0]


def test_where_a_side_states_no_model_the_verdict_says_so(smoke):
    verdict = smoke.compare_models(megatron("llama"), plain("llama") | {"model_config": None})
    assert (verdict.status, verdict.covered["model"]) == ("passed", "not-compared")
    assert "the target states no model, so both sides trained a stand-in Llama" in verdict.notes


@pytest.mark.thorough
def test_a_bundle_carries_each_sides_config(tmp_path, framework_python):
    write_bundle(plain("gpt2"), plain("gpt2", attn_pdrop=0.0), tmp_path)
    for side in ("source", "target"):
        subprocess.run([framework_python, "drivers/main.py", side], cwd=tmp_path, check=True, timeout=600)
    assert blamed(compare_bundle(tmp_path)) == {"model.attention_dropout"}
