"""A front end that is started as a module, and a script's flag that only looks like an abbreviation."""

import cfgx


def test_the_command_is_read_under_python_m(tmp_path):
    (tmp_path / "sft.yaml").write_text("model_name_or_path: m\ndo_train: true\ndataset: d\noutput_dir: out\n")
    (tmp_path / "run.sh").write_text("CUDA_VISIBLE_DEVICES=0,1 python -m llamafactory.cli train sft.yaml\n")
    plan = cfgx.show(tmp_path / "run.sh").plan
    assert (plan.parallel.world, plan.recompute.mode, plan.objective.lora_rank) == (2, "full", 8)


def test_a_word_is_no_value_for_an_abbreviated_switch(tmp_path):
    (tmp_path / "run.sh").write_text(
        "torchrun --nproc_per_node 2 run.py --output_dir out --per_device_train_batch_size 4 --split train\n"
    )
    assert cfgx.show(tmp_path / "run.sh", dialect="huggingface@4.51").plan.batch.micro == 4
