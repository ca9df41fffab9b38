"""What DeepSpeed and the Trainer get for each family's layouts, and that it trains as Megatron does."""

import json

import pytest

import cfgx
from tests.conversions.family_jobs import BALANCED, EXPERT, PIPELINE, TENSOR, family_job
from tests.conversions.running import changed, convert, pair, reasons
from tests.conversions.sources import deepspeed, save, zero

BOTH = f"{TENSOR} {PIPELINE}"


@pytest.mark.parametrize(
    ("family", "flags", "target", "tensor", "pipeline", "stage"),
    [
        ("gpt2", TENSOR, "deepspeed", 1, 1, 3),
        ("gpt2", PIPELINE, "deepspeed", 1, 2, 1),
        ("qwen3", TENSOR, "deepspeed", 2, 1, 0),
        ("llama", BOTH, "deepspeed", 1, 2, 1),
        ("mixtral", PIPELINE, "deepspeed", 1, 2, 1),
        ("mixtral", f"{PIPELINE} {BALANCED}", "deepspeed", 1, 1, 3),
        ("mixtral", EXPERT, "deepspeed", 1, 1, 3),
        ("mixtral", EXPERT, "deepspeed@0.17.0", 1, 1, 2),
        ("megatron-bert", BOTH, "deepspeed", 1, 1, 3),
        ("llama", BOTH, "huggingface", 1, 1, 3),
    ],
)
def test_a_missing_layout_becomes_data_parallelism(tmp_path, family, flags, target, tensor, pipeline, stage):
    conversion = convert(family_job(family, flags, world=4), target, tmp_path)
    source, written = conversion.source.plan, conversion.target.plan
    assert json.loads((tmp_path / target / "model" / "config.json").read_text())["model_type"] == family
    assert (written.parallel.tensor, written.parallel.pipeline, written.sharding.stage) == (
        tensor,
        pipeline,
        stage,
    )
    assert (written.batch.global_, written.parallel.world, changed(conversion)) == (8, 4, [])
    kept = (source.parallel.tensor, source.parallel.pipeline, source.parallel.expert) == (tensor, pipeline, 1)
    codes = {finding.code for finding in conversion.findings}
    assert ("layout-fallback" in codes, "round-trip" in codes) == (not kept, False)


def test_the_trainers_weight_on_a_balancing_loss_is_owned_up_to(tmp_path):
    flags = "--output_dir out --max_steps 10 --gradient_accumulation_steps 4 --model_name_or_path base"
    config = {"model_type": "mixtral", "output_router_logits": True, "router_aux_loss_coef": 0.01}
    (tmp_path / "source" / "base").mkdir(parents=True)
    job = {
        "run.sh": f"torchrun --nproc_per_node 2 run_clm.py {flags} --per_device_train_batch_size 2\n",
        "base/config.json": json.dumps(config),
    }
    assert changed(convert(job, "deepspeed", tmp_path)) == ["model.balance_coefficient", "model.balance_loss"]
    assert changed(convert(job, "huggingface", tmp_path)) == []


@pytest.mark.frameworks
@pytest.mark.parametrize(
    ("family", "flags", "target"),
    [
        ("llama", PIPELINE, "deepspeed"),
        pytest.param("gpt2", TENSOR, "deepspeed", marks=pytest.mark.thorough),
        pytest.param("megatron-bert", PIPELINE, "deepspeed", marks=pytest.mark.thorough),
        pytest.param("mixtral", f"{BALANCED} --num-layers 6", "huggingface", marks=pytest.mark.thorough),
        pytest.param("deepseek_v3", f"{TENSOR} --sequence-parallel", "deepspeed", marks=pytest.mark.thorough),
    ],
)
def test_the_jobs_own_model_trains_as_in_megatron(conversions, tmp_path, family, flags, target):
    verdict = conversions.verify(*pair(convert(family_job(family, flags), target, tmp_path)))
    assert (verdict.status, reasons(verdict), verdict.covered["model"]) == ("passed", [], "compared")


@pytest.mark.frameworks
@pytest.mark.thorough
def test_a_scripts_own_pipeline_keeps_its_models_embeddings_tied(conversions, tmp_path):
    sizes = {"n_layer": 4, "n_embd": 64, "n_head": 4, "n_positions": 32, "vocab_size": 256}
    model = tmp_path / "config.json"
    model.write_text(json.dumps({"model_type": "gpt2", **sizes}))
    source = save(deepspeed(zero(1), world=2, stages=2), tmp_path / "source")
    conversion = cfgx.convert(source, "huggingface", output=tmp_path / "out", model=model, verify=False)
    verdict = conversions.verify(*pair(conversion))
    assert (verdict.status, reasons(verdict), verdict.covered["model"]) == ("passed", [], "compared")
