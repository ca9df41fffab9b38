"""Which program a written Megatron job starts, where it saves, and how it reads back."""

import subprocess
import sys

import pytest

import cfgx
from cfgx.translator.write import write_job
from tests.translator.megatron.jobs import (
    FP16,
    FP32,
    JOB,
    LLAMA,
    OFFLOAD,
    RAMP,
    SGD,
    convert,
    read_flags,
    zero,
)
from tests.translator.megatron.test_megatron_writer import launch

MOCK = f"{JOB} --mock-data --tokenizer-type NullTokenizer --vocab-size 128"


def started(output, folder):
    return launch(output, folder, OUTPUT_DIR="/new").stdout.splitlines()


def value(words, flag):
    return words[words.index(flag) + 1] if flag in words else None


@pytest.mark.parametrize(
    ("flags", "program", "target", "files", "kept"),
    [
        ("", "examples/pretrain_mine.py", "megatron", {}, "examples/pretrain_mine.py"),
        ("", "finetune.py", "megatron", {}, "finetune.py"),
        ("", "pretrain_gpt.py", "megatron", {"pretrain_gpt.py": "import mine"}, "pretrain_gpt.py"),
        ("", "pretrain_bert.py", "megatron", {}, "pretrain_bert.py"),
        ("", "pretrain_gpt.py", "megatron@0.19.0", {}, "pretrain_gpt.py"),
        ("--sft", "lm/pretrain_gpt.py", "megatron", {}, "lm/pretrain_gpt.py"),
    ],
)
def test_a_job_that_train_py_does_not_fit_keeps_its_program(tmp_path, flags, program, target, files, kept):
    source = read_flags(f"{MOCK} {flags} --save old --load old", program=program, files=files)
    output = write_job(source, target)
    words = started(output, tmp_path)
    assert "train.py" not in output.files
    assert kept in words
    assert (value(words, "--save"), value(words, "--load")) == ("/new", "/new")


def test_nothing_is_written_into_the_sources_folders(tmp_path):
    flags = """--save old --load old --save-interval 2 --log-interval 3 --eval-interval 4 --eval-iters 5
        --tensorboard-dir old/events --wandb-project p --wandb-exp-name n --wandb-save-dir old/wandb"""
    output = write_job(read_flags(" ".join([MOCK, *flags.split()])), "megatron")
    words = started(output, tmp_path)
    expected = {"--save": "/new", "--load": "old", "--tensorboard-dir": "/new/tensorboard"}
    expected |= {"--save-interval": "2", "--log-interval": "3", "--eval-interval": "4", "--eval-iters": "5"}
    expected |= {"--wandb-project": "p", "--wandb-exp-name": "n", "--wandb-save-dir": None}
    assert {flag: value(words, flag) for flag in expected} == expected


def test_the_launch_says_that_it_needs_transformer_engine():
    assert "Transformer Engine" in convert({}).files["launch.sh"]
    plain = read_flags(f"{MOCK} --transformer-impl local --no-gradient-accumulation-fusion")
    assert "Transformer Engine" not in write_job(plain, "megatron").files["launch.sh"]


def test_each_form_of_train_py_is_clean(tmp_path):
    for number, changes in enumerate(
        [{}, FP16, SGD, OFFLOAD, RAMP, LLAMA | FP32 | zero(3) | {"optimizer.clip_norm": 0}]
    ):
        (tmp_path / f"train{number}.py").write_text(convert(changes).files["train.py"])
    command = [
        sys.executable,
        "-m",
        "ruff",
        "check",
        "--isolated",
        "--no-cache",
        "--line-length=110",  # the width of written code
        "--select",
        "F,I,B",
        tmp_path,
    ]
    subprocess.run(command, check=True)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('labels=batch["labels"]', 'labels=batch["tokens"]'),
        ("    set_run_config(config)", "    config.optimizer.lr *= 2\n    set_run_config(config)"),
        ("import sys", "import sys, patches"),
    ],
)
def test_an_edited_train_py_is_not_the_same_job(tmp_path, old, new):
    (tmp_path / "run.sh").write_text(f"torchrun --nproc_per_node 8 pretrain_gpt.py {MOCK}\n")
    for name in ("plain", "edited"):
        cfgx.convert(tmp_path / "run.sh", "megatron", output=tmp_path / name, verify=False)
    assert cfgx.diff(tmp_path / "run.sh", tmp_path / "edited").same_training is True
    program = tmp_path / "edited/train.py"
    assert old in program.read_text()
    program.write_text(program.read_text().replace(old, new))
    for other in ("run.sh", "plain"):
        assert cfgx.diff(tmp_path / other, tmp_path / "edited").same_training is None


def test_a_rescale_moves_the_rank_count_that_train_py_demands(tmp_path):
    (tmp_path / "run.sh").write_text(f"torchrun --nproc_per_node 8 pretrain_gpt.py {MOCK}\n")
    cfgx.convert(tmp_path / "run.sh", "megatron", output=tmp_path / "out", verify=False)
    assert "\nWORLD_SIZE = 8\n" in (tmp_path / "out/train.py").read_text()
    assert cfgx.rescale(tmp_path / "out", 4, write=True).ok
    assert "GPUS_PER_NODE=4" in (tmp_path / "out/launch.sh").read_text()
    assert "\nWORLD_SIZE = 4\n" in (tmp_path / "out/train.py").read_text()
    assert cfgx.diff(tmp_path / "run.sh", tmp_path / "out").same_training is True
