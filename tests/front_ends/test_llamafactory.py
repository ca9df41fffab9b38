"""What the recorded cases do not show: other forms of a job, and `diff`, `convert` and `explain`."""

import pytest

import cfgx
from cfgx.translator.ledger import build_ledger
from cfgx.translator.write import write_job
from tests.jobs import checked, read, values

JOB = """model_name_or_path: acme/base-7b
do_train: true
finetuning_type: lora
dataset: tickets
template: default
output_dir: out
max_steps: 100
bf16: true
"""
TRAIN = "CUDA_VISIBLE_DEVICES=0,1 llamafactory-cli train job.yaml"
ENTRY = "from llamafactory.train.tuner import run_exp\nrun_exp()\n"
OWN_DEFAULTS = {"recompute.mode": "full", "objective.lora_rank": 8, "model.sequence": 2048}


def job(words="", command=TRAIN):
    return {"run.sh": f"{command} {words}\n", "job.yaml": JOB, "src/train.py": ENTRY}


@pytest.mark.parametrize(
    "files",
    [
        {"job.yaml": JOB},
        job(command="torchrun --nproc_per_node 2 src/train.py job.yaml"),
        job(command="torchrun --nproc_per_node 2 elsewhere/train.py job.yaml"),
        job(command="deepspeed --num_gpus 2 --no_local_rank src/train.py job.yaml"),
    ],
)
def test_each_form_has_its_defaults(files):
    assert values(read(files), OWN_DEFAULTS) == OWN_DEFAULTS
    assert [each for each in checked(files) if each.severity != "info"] == []


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (job("lr_scheduler_type=warmup_stable_decay warmup_steps=10"), {"schedule.decay_start": 40}),
        (
            job("lr_scheduler_type=cosine_with_min_lr lr_scheduler_kwargs.min_lr=1e-6"),
            {"schedule.min_lr": 1e-6},
        ),
        (job("finetuning_type=full bf16=false pure_bf16=true"), {"precision.weights": "half"}),
        (job("stage=dpo"), {"batch.loss_mean": "micro-batch"}),
        (job("adapter_name_or_path=old"), {"objective.lora_rank": "?"}),
        (job("sequence_parallel_size=2"), {"batch.global": "?"}),
        (
            job("tensor_model_parallel_size=2", f"USE_MCA=1 {TRAIN}"),
            {"parallel.data": 1, "optimizer.weight_decay": "?"},
        ),
        (job(command=f"RDZV_ID=a MIN_NNODES=1 MAX_NNODES=3 {TRAIN}"), {"parallel.world": "?"}),
    ],
)
def test_what_it_decides_after_parsing(files, expected):
    assert values(read(files), expected) == expected


def compared(folder, *sides):
    for name, words in zip("ab", sides, strict=True):
        (folder / f"{name}.sh").write_text(f"{TRAIN} {words}\n")
    (folder / "job.yaml").write_text(JOB)
    return cfgx.diff(folder / "a.sh", folder / "b.sh").to_json()["same_training"]


@pytest.mark.parametrize(
    "change",
    [
        *("lora_rank=16", "lora_alpha=32", "lora_target=q_proj", "use_dora=true", "finetuning_type=oft"),
        *("quantization_bit=4", "packing=true", "template=qwen", "dataset=other", "cutoff_len=512"),
        *("stage=pt", "train_on_prompt=true", "disable_shuffling=true", "model_name_or_path=acme/other"),
        "key_of_a_fork=1",
    ],
)
def test_diff_never_says_same_across_what_changes_the_weights(change, tmp_path):
    assert compared(tmp_path, "", change) is not True


def test_diff_says_same_across_restated_defaults_and_logging(tmp_path):
    restated = "stage=sft lora_rank=8 lora_alpha=16 packing=false plot_loss=true preprocessing_num_workers=4"
    assert compared(tmp_path, "", restated) is True


@pytest.mark.parametrize("target", ["huggingface", "deepspeed"])
def test_convert_writes_a_program_and_owns_up_to_what_it_lacks(target):
    output = write_job(read(job("packing=true lora_alpha=32 cutoff_len=512")), target)
    fates = {row.setting: row.fate for row in build_ledger(output)}
    lost = ("stage", "finetuning_type", "lora_alpha", "packing", "template")
    assert {name: fates[name] for name in lost} == dict.fromkeys(lost, "changed")
    assert {fates[name] for name in ("dataset", "cutoff_len", "model_name_or_path")} == {"exact"}
    assert "train.py" in output.files
    assert "--template" not in output.files["launch.sh"]


def test_explain_knows_its_own_arguments():
    matches = [each.to_json() for each in cfgx.explain("cutoff_len").matches]
    assert [each["default"] for each in matches if each.get("front_end") == "llamafactory"] == [2048]


def test_rescale_edits_an_override_and_not_the_key_that_it_hides(tmp_path):
    (tmp_path / "job.yaml").write_text(JOB + "gradient_accumulation_steps: 3\n")
    (tmp_path / "run.sh").write_text(f"{TRAIN} gradient_accumulation_steps=8\n")
    cfgx.rescale(tmp_path / "run.sh", to_world_size=4, write=True)
    assert (tmp_path / "run.sh").read_text().endswith("job.yaml gradient_accumulation_steps=4\n")
    assert (tmp_path / "job.yaml").read_text().endswith("gradient_accumulation_steps: 3\n")
