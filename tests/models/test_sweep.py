"""cfgx calls no change of a flag or a config key the same, unless scripts/model_sweep.py has settled it."""

import shlex

import pytest

from cfgx.api.comparing import compare_readings
from scripts import model_sweep
from scripts.model_sweeping import changes
from tests.models import cases

BASES = {base.base: base for base in changes.bases()}
QUICK = ("mixtral@4", "deepseek_v3@5")


@pytest.mark.parametrize(
    "name", [name if name in QUICK else pytest.param(name, marks=pytest.mark.thorough) for name in BASES]
)
def test_each_change_that_is_called_the_same_is_settled(name):
    results, tried = model_sweep.load_results(), list(changes.changes_of(BASES[name]))
    found = model_sweep.survivors(BASES[name], tried)
    assert 0 < len(found) < len(tried)
    unsettled = [str(each) for each, _ in found.values() if not model_sweep.is_settled(each, results)]
    assert not unsettled, "run python -m scripts.model_sweep"


@pytest.mark.parametrize("name", changes.FLAG_BASES)
def test_a_base_is_the_same_as_its_port_so_that_a_change_can_show(name):
    claims = model_sweep.Claims(BASES[name])
    assert compare_readings(claims.source, claims.port).same_training


@pytest.mark.parametrize(
    "scaling", [{"type": "dynamic"}, {"type": "yarn", "original_max_position_embeddings": 64}]
)
def test_a_scaling_that_the_plan_only_names_is_compared_by_its_numbers(scaling):
    def job(factor):
        return cases.trainer_job(cases.CONFIGS["llama 2"] | {"rope_scaling": scaling | {"factor": factor}})

    assert compare_readings(job(2.0), job(2.0)).same_training
    assert compare_readings(job(2.0), job(4.0)).same_training is False


@pytest.mark.frameworks
@pytest.mark.thorough
def test_the_real_models_show_each_kind_of_difference():
    expected = {
        "--norm-epsilon 1e-3": "logits",
        "--moe-aux-loss-coeff 0.04": "gradients",
        "--attention-dropout 0.1": "dropout",
        "--init-method-std 0.05": "initial",
        "--moe-ffn-hidden-size 48": "parameters",
        "--eod-mask-loss": "loss",
    }
    base = BASES["qwen3_moe"]
    planted = [base._replace(job=shlex.join([*shlex.split(base.job), *flag.split()])) for flag in expected]
    answers = [answer for _, answer in model_sweep.build("megatron", [(base, planted)])]
    assert {verdict for verdict, _ in answers} == {"differs"}
    assert [detail.split()[0] for _, detail in answers] == list(expected.values())
