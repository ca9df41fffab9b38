"""`--dataset-size`. The steps for today's release are those of the real Trainer and Accelerate's sampler."""

import json

import pytest

import cfgx


def trainer(folder, micro=4, ranks=8, accumulation=3, epochs=3, more=""):
    (folder / "run.sh").write_text(
        f"torchrun --nproc_per_node {ranks} run_clm.py --output_dir out "
        f"--per_device_train_batch_size {micro} --gradient_accumulation_steps {accumulation} "
        f"--num_train_epochs {epochs} --warmup_ratio 0.1 {more}\n"
    )
    return folder / "run.sh"


@pytest.mark.parametrize(
    ("samples", "job", "steps"),
    [
        (1000, {"accumulation": 4}, 24),
        (1000, {}, 33),
        (1000, {"more": "--dataloader_drop_last"}, 33),
        (52002, {"micro": 2, "ranks": 4, "accumulation": 16, "epochs": 2.5}, 1018),
        (5, {"accumulation": 4}, 3),
    ],
)
def test_epochs_become_the_trainers_steps(tmp_path, samples, job, steps):
    plan = cfgx.show(trainer(tmp_path, **job), dataset_size=samples).plan
    assert (plan.run.steps, plan.schedule.decay_end) == (steps, steps)


def test_an_older_trainer_does_not_count_the_short_last_step(tmp_path):
    job = cfgx.show(trainer(tmp_path), dialect="huggingface@4.51.3", dataset_size=1000)
    assert (job.plan.run.steps, job.plan.schedule.warmup_end) == (30, 3)
    assert job.origins["run.steps"].setting == "--dataset-size"


def test_the_steps_reach_a_target_that_has_no_epochs(tmp_path):
    source = trainer(tmp_path, more="--bf16")
    cfgx.convert(source, "deepspeed", output=tmp_path / "out", dataset_size=1000, verify=False)
    assert cfgx.show(tmp_path / "out").plan.run.steps == 33


def test_a_loop_of_the_users_own_is_counted_only_where_no_batch_is_short(tmp_path):
    (tmp_path / "config.py").write_text("BATCH_SIZE = 4\nNUM_EPOCHS = 2\nparallel = dict(pipeline=1)\n")
    assert cfgx.show(tmp_path / "config.py", world_size=2, dataset_size=80).plan.run.steps == 20
    job = cfgx.show(tmp_path / "config.py", world_size=2, dataset_size=81)
    assert job.plan.run.steps is None
    assert "10 or 11 steps" in json.dumps(job.to_json()["findings"])


def test_it_is_named_where_it_has_no_effect(tmp_path):
    job = cfgx.show(trainer(tmp_path, more="--max_steps 7"), dataset_size=1000)
    assert job.plan.run.steps == 7
    assert any("--dataset-size has no effect" in found.message for found in job.findings)
    with pytest.raises(cfgx.CfgxError, match="cannot be 0"):
        cfgx.show(trainer(tmp_path), dataset_size=0)
