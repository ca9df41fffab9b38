"""What train.py asks of a setup module, for Booster and the legacy engine, on the real ColossalAI."""

import json
import math
from statistics import mean

import pytest

from tests.conversions.family_jobs import PIPELINE, TENSOR, family_job
from tests.conversions.running import convert
from tests.translator.colossalai.forking import run_on_folders

pytestmark = [pytest.mark.frameworks, pytest.mark.thorough]

PLAIN = "--hidden-dropout 0 --attention-dropout 0"
SHARDED = "--use-distributed-optimizer"
ZERO_3 = (
    f"{SHARDED} --use-megatron-fsdp --data-parallel-sharding-strategy optim_grads_params "
    "--ckpt-format fsdp_dtensor"
)
ODD_VOCABULARY = "--vocab-size 170 --make-vocab-size-divisible-by 1"
RAMP = '--step-batch-size-schedule "0:1 64:4 192:8"'
# The target, the family, its flags, and how near a plain fp32 model it must come where dropout is off.
JOBS = {
    "overflow": ("colossalai", "gpt2", "--fp16 --initial-loss-scale 262144", None),
    "no-update-yet": (
        "colossalai",
        "gpt2",
        f"--fp16 --initial-loss-scale 2097152 --hysteresis 1 {SHARDED}",
        None,
    ),
    "gemini-no-update": ("colossalai", "llama", f"--fp16 {ZERO_3}", None),
    "hybrid-no-update": ("colossalai", "gpt2", f"--fp16 {TENSOR}", None),
    "ramp-no-update": ("colossalai", "gpt2", f"--fp16 {SHARDED} {RAMP.replace('0:1', '0:2')}", None),
    "gpc-no-update": ("colossalai-gpc", "gpt2", f"--fp16 {SHARDED}", None),
    "gemini": ("colossalai", "llama", f"--bf16 {ZERO_3} {PLAIN} --clip-grad 0", 2e-3),
    "padded-vocabulary": ("colossalai", "gpt2", f"{TENSOR} {ODD_VOCABULARY} {PLAIN}", 1e-6),
    "tied-pipeline": ("colossalai", "gpt2", f"{PIPELINE} {PLAIN}", 1e-6),
    "context": ("colossalai", "llama", f"--context-parallel-size 2 {PLAIN}", 1e-6),
    "short-ramp": ("colossalai", "llama", f"{PIPELINE} {RAMP} {PLAIN}", 1e-6),
    "gpc-pipeline": ("colossalai-gpc", "gpt2", f"{PIPELINE} {PLAIN}", 1e-6),
    "gpc-zero": ("colossalai-gpc", "gpt2", f"--fp16 --initial-loss-scale 1024 {SHARDED}", None),
}


@pytest.fixture(scope="module")
def seen(framework_python, tmp_path_factory):
    """`seen(name, phase)`: what each rank left."""
    root = tmp_path_factory.mktemp("resuming")
    for name, (target, family, flags, _) in JOBS.items():
        text = f"{family_job(family)['run.sh'].rstrip()} --init-method-std 0.1 --lr-warmup-iters 1 {flags}\n"
        if "--step-batch-size-schedule" in flags:
            text = text.replace("--micro-batch-size 2 --global-batch-size 8", "--micro-batch-size 1")
        convert({"run.sh": text}, target, root / name)
    run_on_folders(
        framework_python, "resuming.py", root, [root / name / job[0] for name, job in JOBS.items()]
    )

    def get(name, phase):
        folder = root / name / JOBS[name][0]
        ranks = [json.loads(path.read_text()) for path in sorted(folder.glob(f"{phase}*.json"))]
        assert ranks, (folder / "log").read_text()[-3000:]
        return ranks

    return get


def known_mean(values):
    return mean(value for value in values if value is not None)


@pytest.mark.parametrize("name", [name for name, job in JOBS.items() if job[3]])
def test_ranks_that_differ_get_the_loss_and_norm_of_the_first_ones_model(seen, name):
    ranks, near = seen(name, "given"), JOBS[name][3]
    loss, norm = ranks[0]["plain"]
    assert known_mean(rank["evaluated"] for rank in ranks) == pytest.approx(loss, rel=near)
    assert known_mean(rank["trained"][0] for rank in ranks) == pytest.approx(loss, rel=near)
    assert [rank["trained"][1] for rank in ranks] == pytest.approx([norm, norm], rel=near)


@pytest.mark.parametrize("name", JOBS)
def test_a_resume_gives_the_rates_losses_and_norms_of_the_whole_run(seen, name):
    assert [rank[3:] for rank in seen(name, "whole")] == seen(name, "resumed")


@pytest.mark.parametrize("name", [name for name in JOBS if "no-update" in name])
def test_these_saves_come_before_any_update(seen, name):
    assert not any(math.isfinite(norm) for _, _, norm in seen(name, "whole")[0][:3])


def test_a_skipped_step_has_no_finite_norm(seen):
    norms = [norm for _, _, norm in seen("overflow", "whole")[0]]
    assert float("inf") in norms[:3]
    assert min(norms) < 10


@pytest.mark.parametrize("name", ["gemini", "padded-vocabulary", "tied-pipeline"])
def test_lazy_weights_have_the_sources_spread_and_no_layer_repeats_another(seen, name):
    (drawn,) = seen(name, "drawn")
    assert drawn["spreads"] == pytest.approx(dict.fromkeys(drawn["spreads"], 1), abs=0.1)
    assert drawn["correlation"] < 0.4
    assert drawn["head_gap"] == 0
