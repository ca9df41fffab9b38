"""The train.py that is written for the Trainer, the launch that starts it, and how both read back."""

import ast

import pytest

from cfgx.translator.comparison import compare
from cfgx.translator.coverage import compare_parts
from cfgx.translator.ledger import build_ledger
from cfgx.translator.provenance import edited_files
from cfgx.translator.round_trip import read_back, unexplained
from cfgx.translator.write import write_job
from tests.jobs import read, values
from tests.translator.huggingface.jobs import USUAL, launched, started

MEGATRON = """torchrun --nproc_per_node 2 pretrain_gpt.py --num-layers 2 --hidden-size 32 \\
  --ffn-hidden-size 64 --num-attention-heads 4 --normalization RMSNorm --swiglu \\
  --disable-bias-linear --position-embedding-type rope \\
  --untie-embeddings-and-output-weights --seq-length 32 --max-position-embeddings 32 --vocab-size 128 \\
  --tokenizer-type NullTokenizer --data-path 0.7 data/a 0.3 data/b --split 90,10,0 --micro-batch-size 2 \\
  --global-batch-size 8 --train-iters 8 --lr 3e-3 --min-lr 3e-4 --lr-decay-style cosine --log-interval 2 \\
  --eval-interval 4 --eval-iters 3 --save checkpoint --save-interval 5 """
REPORTING = {
    "run.log_interval": 2,
    "run.eval_interval": 4,
    "run.eval_steps": 3,
    "checkpoint.save_interval": 5,
}


def converted(flags="", target="huggingface", engine=None):
    return write_job(read({"run.sh": MEGATRON + flags}), target, engine)


def after(words, flag):
    return words[words.index(flag) + 1]


@pytest.mark.parametrize(
    ("flags", "target", "engine"),
    [
        ("", "huggingface", None),
        (
            "--bf16 --eod-mask-loss --calculate-per-token-loss --tensor-model-parallel-size 2",
            "huggingface",
            "fsdp2",
        ),
        ("--tensor-model-parallel-size 2", "huggingface@4.51", None),
    ],
)
def test_the_folder_reads_back_as_the_job(flags, target, engine):
    output = converted(flags, target, engine)
    back = read_back(output, "out")
    assert unexplained(output, back) == []
    assert values(back, REPORTING) == REPORTING
    assert edited_files(back) == []
    covered = compare_parts(output.reading, back).covered
    assert [covered[part] for part in ("model", "objective", "data")] == ["compared"] * 3


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("self.losses[-1]", "self.losses[-1] * 2"),
        ("self.samples_at(self.state.global_step)", "0"),
        (
            "scale_new_weights(AutoModelForCausalLM.from_config(config))",
            "AutoModelForCausalLM.from_config(config)",
        ),
        ("from entry import Trainer,", "from transformers import Trainer\nfrom entry import"),
        ("DATA_SEED = 1234", "DATA_SEED = 1"),
    ],
)
def test_an_edited_train_py_is_not_called_the_same(old, new):
    output = converted()
    assert old in output.files["train.py"]
    output.files["train.py"] = output.files["train.py"].replace(old, new)
    back = read_back(output, "out")
    differences = [*compare(output.reading, back), *compare_parts(output.reading, back).differences]
    assert [each for each in differences if each.weight == "training"]


def test_a_written_job_gets_a_new_train_py_for_another_engine():
    output = write_job(read(converted().files), "huggingface", "fsdp2")
    back = read_back(output, "again")
    assert "fill_shards(" in output.files["train.py"]
    assert unexplained(output, back) == []
    assert values(back, REPORTING) == REPORTING
    assert output.files["launch.sh"].count("--split") == 1


def test_another_script_gets_only_the_flags_that_any_trainer_takes(tmp_path):
    ours, _ = started(converted(), tmp_path)
    theirs, _ = started(converted(), tmp_path, TRAIN_SCRIPT="mine.py")
    assert ours[:6] == ["train.py", "--eval_strategy", "steps", "--eval_steps", "4", "--data-path"]
    assert theirs[:3] == ["entry.py", "mine.py", "--per_device_train_batch_size"]
    assert ours[-len(theirs) + 2 :] == theirs[2:]


def test_trackers_are_the_trainers_own(tmp_path):
    output = converted("--tensorboard-dir board --wandb-project 'my $project' --wandb-exp-name first")
    words, project = started(output, tmp_path)
    at = words.index("--report_to")
    assert words[at + 1 : at + 3] == ["tensorboard", "wandb"]
    assert (project, after(words, "--run_name")) == ("my $project", "first")
    assert read_back(output, "out").plan.run.wandb_project == "my $project"
    assert {"tensorboard", "wandb"} <= set(output.requirements)


def test_a_trainer_job_keeps_its_script_and_its_flags_but_not_its_folder(tmp_path):
    flags = (
        "--output_dir theirs --save_steps 0.1 --eval_strategy epoch --report_to mlflow wandb --data_path x"
    )
    output = write_job(launched(f"{USUAL} {flags}"), "huggingface")
    words, _ = started(output, tmp_path)
    assert "train.py" not in output.files
    kept = {"--output_dir": "output", "--save_steps": "0.1", "--eval_strategy": "epoch", "--data_path": "x"}
    assert {flag: after(words, flag) for flag in kept} == kept
    assert after(words, "--report_to") == "mlflow"
    assert {row.fate for row in build_ledger(output)} <= {"exact", "equivalent"}


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("", {"run.log_interval": 500, "run.eval_interval": None, "checkpoint.save_interval": 500}),
        ("--max_steps 95 --save_steps 0.1", {"checkpoint.save_interval": 10}),
        ("--save_strategy epoch --save_steps 7", {"checkpoint.save_interval": None}),
        ("--evaluation_strategy steps --logging_steps 7", {"run.eval_interval": 7}),
        ("--output_dir o --report_to tensorboard", {"run.tensorboard": "o/runs", "run.wandb_project": None}),
        ("--report_to wandb --run_name r", {"run.wandb_project": "huggingface", "run.wandb_name": "r"}),
    ],
)
def test_the_trainers_intervals_and_trackers_are_read(flags, expected):
    assert values(launched(f"{USUAL} {flags}"), expected) == expected


def test_a_source_without_model_or_data_leaves_two_functions_to_fill_in():
    config = {"train_batch_size": 8, "train_micro_batch_size_per_gpu": 2}
    output = write_job(read({"ds.json": config}, world_size=2), "huggingface")
    functions = [
        each for each in ast.parse(output.files["train.py"]).body if isinstance(each, ast.FunctionDef)
    ]
    raising = {f"{each.name}()" for each in functions if isinstance(each.body[-1], ast.Raise)}
    assert raising == {"build_model()", "load_data()"} <= output.inputs.keys()


def test_a_release_without_shift_labels_gets_no_train_py():
    output = converted(target="huggingface@4.45")
    assert "train.py" not in output.files
    assert "no-train-script" in [each.code for each in output.findings]


def test_under_native_train_py_does_what_entry_py_would():
    output = write_job(read({"run.sh": MEGATRON}), "huggingface", native=True)
    assert "entry.py" not in output.files
    assert output.outcomes["batch.loss_mean"].fate == "exact"
    assert unexplained(output, read_back(output, "out")) == []


def test_an_edited_train_py_keeps_running_with_its_own_flags(tmp_path):
    files = converted().files
    files["train.py"] = files["train.py"].replace("self.losses[-1]", "self.losses[-1] * 2")
    output = write_job(read(files), "huggingface", "fsdp2")
    words, _ = started(output, tmp_path, OUTPUT_DIR="elsewhere")
    assert "train.py" not in output.files
    assert after(words, "--data-path") == "0.7"
    assert "changed" not in {row.fate for row in build_ledger(output)}
