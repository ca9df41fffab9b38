"""Real Paddle 2.6.2 and PaddleNLP: the story, the reader's curves and batches, and whole smoke runs."""

import shutil
import subprocess

import pytest

import cfgx
from cfgx.api.verifying import native_of
from cfgx.runtime.drivers.protocol import Miniature
from tests.jobs import checked, read
from tests.translator.paddle.launches import ERNIE, GPT, GPT_DYNAMIC, PRETRAINING, STORY, TRAINER, launch

pytestmark = pytest.mark.frameworks
SHORT = "--max_steps 50 --decay_steps 45 --warmup_rate 0.11"
STEPS = "--max_steps 50 --learning_rate 1e-3"
JOBS = {
    "ernie": launch(f"{ERNIE} {SHORT} --micro_batch_size 32 --global_batch_size 160", 2),
    "ernie, no warm-up": launch(f"{ERNIE} {SHORT} --warmup_rate 0"),
    "ernie, warm-up outlasts decay": launch(f"{ERNIE} {SHORT} --warmup_rate 0.5 --decay_steps 9"),
    "ernie, unmerged": launch(f"{ERNIE} {SHORT} --global_batch_size 48 --sharding_degree 2", 2),
    "gpt": launch(f"{GPT} {SHORT} --sharding_degree 2 --dp_degree 2 --use_sharding true --use_amp", 4),
    "gpt, hybrid": launch(f"{GPT_DYNAMIC} {SHORT} --local_batch_size 16 --mp_degree 2 --dp_degree 2", 4),
    "linear": launch(
        f"{TRAINER} {STEPS} --warmup_ratio 0.11 --sharding stage2 --tensor_parallel_degree 2", 8
    ),
    "cosine": launch(
        f"{TRAINER} {STEPS} --lr_scheduler_type cosine --num_cycles 1.5 --warmup_steps 4 --bf16", 2
    ),
    "short cosine": launch(f"{TRAINER} {STEPS} --lr_scheduler_type cosine --decay_steps 30"),
    "polynomial": launch(f"{TRAINER} {STEPS} --lr_scheduler_type polynomial --power 2 --lr_end 1e-4"),
    "constant": launch(f"{TRAINER} {STEPS} --lr_scheduler_type constant --warmup_steps 4"),
    "a group of one": launch(f"{TRAINER} {STEPS} --sharding stage3 --sharding_parallel_degree 1", 4),
    "automatic": launch(
        f"{TRAINER} {STEPS} --enable_auto_parallel 1 --sharding stage2 --pipeline_parallel_degree 2", 4
    ),
    "pretraining": launch(f"{PRETRAINING} {STEPS} --lr_scheduler_type cosine --warmup_ratio 0.11"),
}


@pytest.mark.parametrize("name", JOBS)
def test_the_reader_agrees_with_paddle(worker, name):
    reading = read(JOBS[name])
    result, plan = worker("paddle").full_size(native_of(reading)), reading.plan
    assert result.outcome == "done", result.message
    facts = result.facts
    assert (plan.batch.global_, plan.parallel.data) == (facts.global_batch, facts.data)
    assert (plan.sharding.stage, plan.precision.dtype, plan.run.steps) == (
        facts.stage,
        facts.dtype,
        facts.steps,
    )
    assert [plan.learning_rate(step) for step in range(facts.steps)] == pytest.approx(result.rates, abs=1e-12)


@pytest.mark.parametrize(
    "flags",
    [
        "--sharding offload",
        "--sharding 'stage1 stage2'",
        "--sharding stage2 --pipeline_parallel_degree 2",
        "--fp16 --bf16",
        "--warmup_ratio 2",
        "--lr_scheduler_type inverse_sqrt",
    ],
)
def test_the_trainer_refuses_what_check_calls_an_error(worker, flags):
    files = launch(f"{TRAINER} {STEPS} {flags}", 4)
    assert "error" in [finding.severity for finding in checked(files)]
    assert worker("paddle").full_size(native_of(read(files))).outcome == "refused"


def test_a_cpu_does_not_vouch_for_precision(worker):
    result = worker("paddle").miniature(native_of(read(JOBS["gpt"])), Miniature(dtype="fp16"))
    assert result.outcome == "cannot-run"


def test_the_story_crashes_before_its_fix_and_runs_after_it(python_of, tmp_path):
    folder = shutil.copytree(STORY, tmp_path / "story")

    def run():
        command = [python_of("paddle"), "run_pretrain_static.py"]
        return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300)

    assert "pruned_progin_block_id_map" in run().stderr
    assert [finding.code for finding in cfgx.check(folder, fix=True).fixed] == ["clone-after-minimize"]
    after = run()
    assert after.returncode == 0, after.stderr


def verdict_of(smoke, python_of, folder, job, target="deepspeed", **values):
    python_of("paddle")
    source = cfgx.show(job)
    written = cfgx.convert(job, target, output=folder / "out", verify=False, values=values)
    return smoke.verify(native_of(source), native_of(written.target))


def test_the_story_trains_the_same_on_deepspeed(smoke, python_of, tmp_path):
    verdict = verdict_of(smoke, python_of, tmp_path, STORY / "run.sh")
    assert (verdict.faults, verdict.first_difference) == ([], None)
    assert "the schedules agree over 4,000 steps" in verdict.checked
    assert any("train the same in fp32" in line for line in verdict.checked)
    assert (verdict.status, ["mixed precision" in gap for gap in verdict.gaps]) == ("partial", [True])


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("command", "target"),
    [
        pytest.param(
            f"{ERNIE} {SHORT} --global_batch_size 16 --grad_clip 0.5 --weight_decay 0.1",
            "colossalai",
            marks=pytest.mark.representative,
        ),
        (f"{GPT_DYNAMIC} {SHORT} --local_batch_size 16 --weight_decay 0.1 --use_recompute true", "deepspeed"),
        (
            f"{TRAINER} {STEPS} --gradient_accumulation_steps 2 --weight_decay 0.1 --warmup_steps 5",
            "deepspeed",
        ),
        (f"{PRETRAINING} {STEPS} --recompute --warmup_steps 5 --lr_scheduler_type cosine", "megatron"),
    ],
)
def test_an_fp32_job_on_one_rank_passes(smoke, python_of, tmp_path, command, target):
    (tmp_path / "run.sh").write_text(launch(command)["run.sh"])
    verdict = verdict_of(smoke, python_of, tmp_path, tmp_path / "run.sh", target)
    assert verdict.status == "passed", verdict.to_json()


@pytest.mark.thorough
@pytest.mark.parametrize("planted", [{"optimizer.clip_norm": "0"}, {"schedule.warmup_start": "0"}])
def test_a_planted_difference_fails(smoke, python_of, tmp_path, planted):
    assert verdict_of(smoke, python_of, tmp_path, STORY / "run.sh", **planted).status == "failed"
