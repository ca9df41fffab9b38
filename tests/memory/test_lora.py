"""The counts of trained parameters are those of PEFT 0.22, and 4.5 bits is what bitsandbytes 0.51 keeps."""

import json

import pytest

import cfgx
from cfgx.memory.lora import adapter_parameters
from cfgx.models.families import family_named

LLAMA = {"model_type": "llama", "hidden_size": 4096, "intermediate_size": 11008, "num_hidden_layers": 32}
LLAMA |= {"num_attention_heads": 32, "vocab_size": 32000}
QWEN = LLAMA | {
    "model_type": "qwen3",
    "intermediate_size": 22016,
    "num_hidden_layers": 4,
    "num_key_value_heads": 8,
}
GPT2 = {"model_type": "gpt2", "n_embd": 768, "n_layer": 12, "n_head": 12}
NEOX = {"model_type": "gpt_neox", "hidden_size": 6144, "intermediate_size": 24576, "num_hidden_layers": 4}
NEOX |= {"num_attention_heads": 64}
PARAMETERS, EMBEDDINGS, ADAPTERS = 6_738_415_616, 2 * 32000 * 4096, 19_988_480


@pytest.mark.parametrize(
    ("config", "targets", "trained"),
    [
        (LLAMA, ["q_proj", "v_proj"], 4_194_304),
        (LLAMA, ["all-linear"], ADAPTERS),
        (QWEN, ["k_proj", "down_proj"], 999_424),
        (QWEN, ["all-linear"], 3_358_720),
        (GPT2, ["c_attn"], 294_912),
        (GPT2, ["c_proj"], 516_096),
        (GPT2, ["all-linear"], 1_179_648),
        (NEOX, ["query_key_value"], 786_432),
        (NEOX, ["all-linear"], 3_145_728),
    ],
)
def test_the_adapters_have_as_many_parameters_as_pefts(config, targets, trained):
    model = (
        family_named(config["model_type"]).read(config)._replace(model_type=config["model_type"]).completed()
    )
    assert adapter_parameters(model, 8, targets) == trained


@pytest.fixture
def job(tmp_path, monkeypatch):
    """A LoRA job whose model is in the Hub's cache."""
    cached = tmp_path / "home/hub/models--some--llama"
    for name, text in {"refs/main": "abc", "snapshots/abc/config.json": json.dumps(LLAMA)}.items():
        (cached / name).parent.mkdir(parents=True)
        (cached / name).write_text(text)
    for name in ("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HF_HOME", str(tmp_path / "home"))
    (tmp_path / "run.sh").write_text(
        "torchrun --nproc_per_node 2 finetune.py --model_name_or_path some/llama --output_dir out --bf16 "
        "--per_device_train_batch_size 1 --max_steps 10 --use_lora True --lora_r 8\n"
    )
    return tmp_path / "run.sh"


def test_only_the_adapters_have_gradients_and_moments(job):
    gpu = cfgx.estimate_memory(job).estimate.fullest.gpu
    assert (gpu.gradients, gpu.optimizer) == (4 * ADAPTERS, 8 * ADAPTERS)
    assert gpu.weights == 4 * (PARAMETERS + ADAPTERS)


def test_a_quantized_base_keeps_its_embeddings_in_16_bits(job):
    gpu = cfgx.estimate_memory(job, values={"objective.base_bits": 4}).estimate.fullest.gpu
    expected = 4.5 / 8 * (PARAMETERS - EMBEDDINGS) + 2 * EMBEDDINGS + 4 * ADAPTERS
    assert gpu.weights == pytest.approx(expected, rel=1e-4)


def test_a_model_is_taken_by_its_hub_name_and_never_downloaded(job):
    assert cfgx.show(job, model="some/llama").plan.model.hidden == 4096
    with pytest.raises(cfgx.CfgxError, match="Hugging Face cache"):
        cfgx.show(job, model="some/other")
