"""What train.py is written with, how it reads back, and which changes to it count as edits."""

import json
import re
import runpy
import subprocess
import sys

import pytest

from cfgx.api.comparing import compare_readings
from cfgx.codegen.python_file import PythonFile
from cfgx.codegen.versions import TODAY
from cfgx.translator.dialects import TARGETS
from cfgx.translator.provenance import edited_files, is_unedited
from cfgx.translator.read import read_job
from cfgx.translator.write import write_job
from tests.jobs import held, read, values

MEGATRON = """torchrun --nproc_per_node 2 pretrain_gpt.py --num-layers 2 --hidden-size 64 \\
    --num-attention-heads 4 --seq-length 16 --max-position-embeddings 16 --micro-batch-size 1 \\
    --global-batch-size 4 --train-iters 40 --lr 0.01 --data-path corpus --split 9,1,0 --log-interval 5 \\
    --tokenizer-type NullTokenizer --vocab-size 128 --eval-interval 20 --eval-iters 3 --save saved \\
    --save-interval 10 --tensorboard-dir board --wandb-project trials --wandb-exp-name first """
CONFIG = {
    "train_batch_size": 4,
    "train_micro_batch_size_per_gpu": 2,
    "optimizer": {"type": "AdamW", "params": {"lr": 0.01}},
}
TRAINER = """torchrun --nproc_per_node 2 run_clm.py --model_name_or_path org/small --output_dir saved \\
    --per_device_train_batch_size 2 --learning_rate 1e-4 --lr_scheduler_type constant --num_train_epochs 2"""
FILLED = """def load_data():
    return Lines(pathlib.Path({path!r})), None


import pathlib


class Lines(torch.utils.data.TensorDataset):
    pass
"""


def megatron(flags=""):
    return read({"run.sh": MEGATRON + flags})


def bare_config(**keys):
    return read({"ds_config.json": CONFIG | keys}, world_size=2, given={"run.steps": "9"})


def read_folder(files, entry="out"):
    return read_job(entry, held({f"out/{name}": text for name, text in files.items()}))


def edited(files, old, new, name="train.py"):
    assert old in files[name]
    return files | {name: files[name].replace(old, new, 1)}


def filled(files, path):
    stub = re.search(r"(?s)@functools.cache\ndef load_data.*?raise [^\n]*\n", files["train.py"])[0]
    return edited(edited(files, stub, FILLED.format(path=path)), "import functools\n", "")


@pytest.mark.parametrize("entry", ["out", "out/launch.sh", "out/train.py"])
def test_a_folder_reads_back_with_its_intervals(entry):
    back = read_folder(write_job(megatron(), "deepspeed").files, entry)
    expected = {"run.log_interval": 5, "run.eval_interval": 20, "run.eval_steps": 3, "run.steps": 40}
    expected |= {"run.wandb_project": "trials", "run.wandb_name": "first", "run.tensorboard": "tensorboard"}
    expected |= {"checkpoint.save_interval": 10, "checkpoint.folder": "saved"}

    assert values(back, expected) == expected
    assert edited_files(back) == []
    assert compare_readings(megatron(), back).same_training is True


def test_a_config_gives_its_own_logging():
    board = {"enabled": True, "output_path": "logs", "job_name": "a"}
    source = bare_config(steps_per_print=7, tensorboard=board, wandb={"enabled": False, "project": "p"})
    expected = {"run.log_interval": 7, "run.tensorboard": "logs/a", "run.wandb_project": None}
    booster, engine = (write_job(source, target).files for target in ("colossalai", "deepspeed"))

    assert values(source, expected) == expected
    assert "LOG_INTERVAL = 7\n" in booster["train.py"] and "wandb" not in booster["train.py"]
    assert "SummaryWriter" in booster["train.py"] and "SummaryWriter" not in engine["train.py"]
    assert json.loads(engine["ds_config.json"])["tensorboard"] == board


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("    while step < last:\n", "    while step < last:\n        next(batches)\n"),
        ("train_setup.setup(train_setup.build_model)", "train_setup.setup(mine)"),
        ("def main():", "train_setup.CONFIG.clear()\n\n\ndef main():"),
        ("import train_setup\n", "import patches\nimport train_setup\n"),
        ("LOG_INTERVAL = 5", "LOG_INTERVAL = train_setup.CONFIG.pop('gradient_clipping')"),
    ],
)
def test_an_edited_train_script_is_never_the_same(old, new):
    back = read_folder(edited(write_job(megatron(), "deepspeed").files, old, new))

    assert compare_readings(megatron(), back, executes=True).same_training is None
    assert compare_readings(back, back).same_training is True
    assert "not-compared" in [finding.code for finding in write_job(back, "colossalai").findings]
    assert edited_files(back) == ["train.py"] and is_unedited(back, back.job.files)


def test_filling_in_the_named_functions_is_no_edit():
    files = write_job(bare_config(), "deepspeed").files
    files = edited(files, 'raise NotImplementedError("return the source\'s model")', "return torch.nn.GELU()")
    first, second = (read_folder(filled(files, path)) for path in ("a.txt", "b.txt"))
    looped = read_folder(edited(filled(files, "a.txt"), "step += 1", "step += 2"))

    assert compare_readings(bare_config(), first).same_training is True
    assert edited_files(first) == ["train.py"]
    assert compare_readings(first, second).unknown_keys == ["train.py: load_data"]
    assert compare_readings(first, looped).unknown_keys == ["train.py: main"]


def test_a_length_in_epochs_is_a_required_input_that_reads_back_once_it_is_filled_in():
    output = write_job(read({"run.sh": TRAINER}), "deepspeed")
    files = edited(output.files, 'int(os.environ["STEPS_PER_EPOCH"])', "50")

    assert "STEPS_PER_EPOCH" in output.inputs and "${STEPS_PER_EPOCH:?" in output.files["launch.sh"]
    assert read_folder(files).plan.run.steps == 100


def test_a_named_model_is_loaded_by_its_name():
    source = read({"run.sh": TRAINER})
    output = write_job(source, "deepspeed")
    other = read_folder(edited(output.files, "org/small", "org/large"))

    assert 'PRETRAINED_MODEL = "org/small"' in output.files["train.py"]
    assert not {"PRETRAINED_MODEL", "build_model()"} & output.inputs.keys()
    assert "org/small" in write_job(read_folder(output.files), "deepspeed").files["train.py"]
    assert "PRETRAINED_MODEL" in compare_readings(source, other).unknown_keys
    assert "PRETRAINED_MODEL" not in compare_readings(source, read_folder(output.files)).unknown_keys


def ruff(folder, *options):
    command = [sys.executable, "-m", "ruff", "check", "--isolated", "--no-cache", "--quiet", *options]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    return done.stdout + done.stderr


@pytest.mark.parametrize("target", TARGETS)
def test_written_code_is_clean_under_ruff(tmp_path, target):
    packed = "--transformer-impl local --no-masked-softmax-fusion --reset-attention-mask --reset-position-ids"
    llama = "--normalization RMSNorm --swiglu --disable-bias-linear --position-embedding-type rope"
    sources = [megatron(), bare_config(zero_optimization={"stage": 3}), read({"run.sh": TRAINER})]
    sources += [megatron(f"--pipeline-model-parallel-size 2 {flags}") for flags in ("", packed)]
    sources.append(megatron(f"--tensor-model-parallel-size 2 --rampup-batch-size 2 2 8 {llama}"))
    sources.append(megatron("--fp16 --use-distributed-optimizer --optimizer-cpu-offload"))
    sources.append(megatron(f"--bf16 --num-experts 4 --expert-model-parallel-size 2 {llama}"))
    rules = ["--select", "E4,E7,E9,F,I,B"]
    for number, source in enumerate(sources):
        folder = tmp_path / f"job{number}"
        folder.mkdir()
        for name, text in write_job(source, target).files.items():
            if name.endswith(".py"):
                (folder / name).write_text(text)
        assert ruff(folder, *rules) == ""

    assert ruff(tmp_path, *rules) == ""
    assert ruff(tmp_path, "--select", "B,E,F,I,SIM,W", "--line-length", "110") == ""


@pytest.fixture
def records(tmp_path):
    file = PythonFile(TODAY.template("job/records"))
    file.choose(knows_source_folders=False)
    file.define_all()
    (tmp_path / "records.py").write_text(file.text())
    return runpy.run_path(str(tmp_path / "records.py"))


def test_metrics_keep_each_step_once_after_a_kill(records, tmp_path):
    path = tmp_path / "metrics.jsonl"
    path.write_text('{"step": 1}\n{"step": 2}\n{"step": 3}\n{"ste')
    records["trim_metrics"](tmp_path, 2)
    records["add_metrics"](tmp_path, {"step": 3, "grad_norm": float("inf")})

    lines = list(map(json.loads, path.read_text().splitlines()))
    assert lines == [{"step": 1}, {"step": 2}, {"step": 3, "grad_norm": None}]


def test_a_run_stays_out_of_megatrons_checkpoints_wherever_they_are(records, tmp_path, monkeypatch):
    (tmp_path / "latest_checkpointed_iteration.txt").write_text("3")
    monkeypatch.setenv("OUTPUT_DIR", str(tmp_path / "new"))

    with pytest.raises(SystemExit, match="another job's checkpoint folder"):
        records["output_folder"]()
    assert not (tmp_path / "new").exists()
