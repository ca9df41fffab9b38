"""Real Megatron and the real Transformers classes compute the same, from what `convert` writes."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from cfgx.translator.comparison import compare
from cfgx.translator.model_config import PATH
from cfgx.translator.write import write_job
from tests.models import cases

pytestmark = pytest.mark.frameworks

ROOT = Path(__file__).parents[2]
TOLERANCE = 1e-5
FROM_FLAGS = [f"flags: {name}" for name in cases.FLAGS]
FROM_CONFIGS = [f"config: {name}" for name in cases.CONFIGS]
# Each gives Megatron a flag that the written config was not made from. They show that the trait acts.
SPOILED = {
    "gpt2": "--no-bias-gelu-fusion",
    "gpt_neox": "--rotary-percent 1",
    "llama 3.2": "--rope-scaling-factor 1",
    "llama with YaRN": "--yarn-beta-fast 2",
    "mistral": "--window-size 8,0",
    "mixtral": "--moe-router-pre-softmax",
    "deepseek_v3": "--moe-router-group-topk 4",
}


def from_flags(name, more=""):
    reading = cases.named_job(name)
    files = write_job(reading, "huggingface").files
    argv = [*reading.dialect_job.driver_input["argv"], *more.split()]
    return {"argv": argv, "config": json.loads(files[PATH]), "code": files.get("entry.py", "")}


def from_config(name):
    written, _ = cases.flags_of(cases.trainer_job(cases.CONFIGS[name]))
    return {"argv": written.dialect_job.driver_input["argv"], "config": cases.CONFIGS[name], "code": ""}


def run(python, side, folder):
    environment = {**os.environ, "PYTHONPATH": str(ROOT), "WORLD_SIZE": "1", "CUDA_VISIBLE_DEVICES": ""}
    command = [python, str(Path(__file__).with_name("real_models.py")), side, str(folder)]
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stderr
    return json.loads((folder / f"{side}.json").read_text())


@pytest.fixture(scope="module")
def results(python_of, tmp_path_factory):
    """By the release of Transformers, and then by the case."""
    folder = tmp_path_factory.mktemp("models")
    every = {
        **dict(zip(FROM_FLAGS, map(from_flags, cases.FLAGS), strict=True)),
        **dict(zip(FROM_CONFIGS, map(from_config, cases.CONFIGS), strict=True)),
        **{f"spoiled: {name}": from_flags(name, flag) for name, flag in SPOILED.items()},
    }
    (folder / "cases.json").write_text(json.dumps(every))
    return {
        4: run(python_of("frameworks"), "megatron", folder),
        5: run(python_of("huggingface"), "5", folder),
    }


@pytest.mark.parametrize("release", [4, 5])
@pytest.mark.parametrize("name", [*FROM_FLAGS, *FROM_CONFIGS])
def test_logits_and_balancing_loss_agree_on_shared_weights(results, name, release):
    found = results[release][name]
    assert "error" not in found, found["error"]
    assert found["spread"] > 0.1
    assert found["logits"] < TOLERANCE
    assert found["their_balance"] == pytest.approx(found["balance"], abs=TOLERANCE)
    assert (found["balance"] > 1e-3) == (
        name in ("flags: mixtral", "flags: qwen3_moe", "config: mixtral of one layer")
    )


@pytest.mark.parametrize("name", SPOILED)
def test_each_trait_shows_in_the_logits(results, name):
    assert results[4][f"spoiled: {name}"]["logits"] > 10 * TOLERANCE


@pytest.mark.parametrize("name", cases.CONFIGS)
def test_a_config_as_transformers_5_saves_it_gives_the_same_job(results, name):
    written, ledger = cases.flags_of(cases.trainer_job(results[5][f"config: {name}"]["saved"]))
    assert compare(written, cases.flags_of(cases.trainer_job(cases.CONFIGS[name]))[0]) == []
    assert [row.setting for row in ledger if row.fate == "changed"] == []
