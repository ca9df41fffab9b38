"""Only a program that uses the Trainer's or Megatron's parser has its defaults."""

import pytest

from cfgx.base.findings import CfgxError
from tests.jobs import read, values

FLAGS = {"tensor-model-parallel-size": 2, "micro-batch-size": 1, "global-batch-size": 8, "train-iters": 10}
LAUNCH = "torchrun --nproc_per_node 4 train.py " + " ".join(
    f"--{name} {size}" for name, size in FLAGS.items()
)
OWN = "import argparse\nparser = argparse.ArgumentParser()\n" + "".join(
    f'parser.add_argument("--{name}", type=int)\n' for name in FLAGS
)


@pytest.mark.parametrize(
    ("script", "decay"), [(OWN, "?"), (f"from megatron.training import pretrain\n{OWN}", 0.01)]
)
def test_megatrons_flag_names_do_not_bring_its_defaults(script, decay):
    expected = {"optimizer.weight_decay": decay, "batch.accumulation": 4}
    assert values(read({"run.sh": LAUNCH, "train.py": script}), expected) == expected


@pytest.mark.parametrize("script", ["import fire\nfire.Fire(main)\n", "parser = ArgumentParser()\n"])
def test_the_trainers_flag_names_do_not_bring_its_defaults(script):
    launch = "torchrun train.py --per_device_train_batch_size 2 --learning_rate 1e-4 --max_steps 9"
    with pytest.raises(CfgxError, match="holds no job"):
        read({"run.sh": launch, "train.py": script})


def test_a_config_with_auto_beside_the_trainers_flags_is_the_trainers():
    launch = "torchrun --nproc_per_node 4 train.py --output_dir out --max_steps 9 --deepspeed ds.json --bf16"
    reading = read({"run.sh": launch, "ds.json": {"train_batch_size": "auto", "bf16": {"enabled": "auto"}}})
    assert (reading.dialect, reading.plan.precision.dtype) == ("huggingface", "bf16")
