"""An edit holds on every branch, argument and neighbouring job, or it is refused."""

import shutil

import pytest

import cfgx
from scripts.rescale_differential.jobs import Job, generate
from scripts.rescale_differential.judging import fault, judge, runs_of
from tests.jobs import read
from tests.rescaling.jobs import ZERO, new_lines, rescaled

pytestmark = pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
TRAIN = "train.py --output_dir out --max_steps 100 --per_device_train_batch_size 4"
START = f"torchrun --nproc_per_node $GPUS {TRAIN} --gradient_accumulation_steps $ACC --learning_rate $LR\n"
SIZES = "case ${1:-7b} in 7b) ACC=4;; 13b) ACC=8;; esac"


def job(middle, to=4):
    files = {"run.sh": f"GPUS=8\nACC=4\nLR=1e-4\n{middle}\n{START}"}
    return Job(files, {}, ["bash run.sh", "bash run.sh 13b", "BIG=1 bash run.sh"], to)


def problems(outcome):
    return [(each.code, each.severity) for each in outcome.findings if each.severity != "info"]


@pytest.mark.parametrize(
    ("middle", "outcome"),
    [
        (SIZES, "edited"),
        ('for word in "$@"; do [ "$word" = 13b ] && ACC=8; done', "edited"),
        ("CHOICES=(4 4); ACC=${CHOICES[${BIG:-0}]}", "edited"),
        ('if [ -n "$BIG" ]; then ACC=2; fi', "edited"),
        ("LR=$(awk -v n=$GPUS 'BEGIN {print 1e-5 * sqrt(n)}')", "edited"),
        ('scaled() { probe "$1e-5"; }; LR=$(scaled $GPUS)', "edited"),
        ("RANDOM=$GPUS; LR=${RANDOM}e-9", "edited"),
        ("echo ${GPUS}e-5 > rate.txt; LR=$(xargs probe < rate.txt)", "refused"),
        ('[ $GPUS -gt 4 ] && LR="1e-4 --gradient_checkpointing"', "refused"),
        ("case ${1:-7b} in 7b) GPUS=8;; 13b) GPUS=16;; esac", "refused"),
        ('[ "$(probe 6)" -lt $GPUS ] && LR=2e-4', "refused"),
    ],
)
def test_real_bash_starts_the_same_batches_and_arguments(middle, outcome):
    assert judge(job(middle)).outcome == outcome


def test_a_slice_of_the_differential():
    outcomes = [judge(generate(f"tests-{number}")).outcome for number in range(12)]
    assert not {"wrong", "crashed"} & set(outcomes)
    assert outcomes.count("edited") >= 5


def test_the_differential_sees_a_branch_that_loses_its_batch():
    case = job(SIZES)
    half = {"run.sh": case.files["run.sh"].replace("GPUS=8", "GPUS=4").replace("7b) ACC=4", "7b) ACC=8")}
    assert "256 to 128" in fault(case, runs_of(case, {}), runs_of(case, half))


def test_a_config_that_another_script_uses_is_not_written(tmp_path):
    launch = "deepspeed --num_gpus 8 train.py --deepspeed_config ds.json\n"
    files = {"run.sh": launch, "more/other.sh": launch, "ds.json": ZERO}
    (tmp_path / "more").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    result = cfgx.rescale(tmp_path / "run.sh", 4, write=True)
    assert ["other.sh" in each.message for each in result.findings if each.severity == "error"] == [True]
    assert {name: (tmp_path / name).read_text() for name in files} == files


@pytest.mark.parametrize(
    ("launcher", "to", "line"),
    [
        ("docker run --gpus 4 image torchrun --nproc_per_node 4", 8, "docker run --gpus 8 image"),
        ("mpirun -np 8 -H a:4,b:4 python", 16, "mpirun -np 16 -H a:4,b:4"),
    ],
)
def test_a_limit_on_the_gpus_is_named(launcher, to, line):
    outcome = rescaled({"run.sh": f"{launcher} {TRAIN}\n"}, to)
    assert outcome.texts["run.sh"].startswith(line)
    assert ("manual-step", "warning") in problems(outcome)


@pytest.mark.parametrize("to", [2, 1])
def test_a_mean_over_each_ranks_tokens_is_a_note(to):
    files = {"run.sh": f"torchrun --nproc_per_node 8 {TRAIN}\n"}
    outcome = rescaled(files, to, dialect="huggingface@4.51.3")
    assert f"--gradient_accumulation_steps {8 // to} " in new_lines(files, outcome)[0]
    assert (problems(outcome), "batch-recut" in {each.code for each in outcome.findings}) == ([], True)
    assert read(outcome.texts).plan.batch.micro == 4


@pytest.mark.parametrize(("release", "restores"), [("4.36.0", True), ("4.51.3", True), ("5.2.0", False)])
def test_a_resume_that_restores_the_micro_batch_is_refused(release, restores):
    files = {"run.sh": f"torchrun --nproc_per_node 2 {TRAIN} --resume_from_checkpoint out/checkpoint-20\n"}
    outcome = rescaled(files, 8, dialect=f"huggingface@{release}")
    assert (("checkpoint-layout", "error") in problems(outcome)) == restores


@pytest.mark.parametrize("trap", ["trap 'SEED=$GPUS' USR1; kill -USR1 $$", "trap 'SEED=$GPUS' DEBUG"])
def test_a_value_that_a_trap_may_compute_from_the_count_is_not_edited(trap):
    script = f"GPUS=8; SEED=1\n{trap}\ntorchrun --nproc_per_node $GPUS {TRAIN} --seed $SEED\n"
    outcome = rescaled({"run.sh": script}, 4)
    assert "GPUS=8" in outcome.texts.get("run.sh", script) or any(
        level == "error" for _, level in problems(outcome)
    )


@pytest.mark.parametrize(
    "lines",
    [
        "A=$(probe $GPUS; [ -f x ] && echo 1) SEED=$A",
        "[ -f x ] && declare -i SEED; SEED=$(probe $GPUS)",
        "for SEED in $(probe $GPUS); do :; done",
        "SEED=0; for i in $(probe $GPUS); do SEED=$((SEED + 1)); done",
    ],
)
def test_a_value_from_a_program_that_is_given_the_count_is_kept(lines):
    script = f"GPUS=8\n{lines}\ntorchrun --nproc_per_node $GPUS {TRAIN} --seed $SEED\n"
    outcome = rescaled({"run.sh": script}, 4)
    new = outcome.texts.get("run.sh", script)
    assert "GPUS=8" in new or "probe 8" in new or any(level == "error" for _, level in problems(outcome))
