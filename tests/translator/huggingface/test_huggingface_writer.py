import json
import subprocess

import pytest

from cfgx.base.files import Files
from cfgx.base.findings import CfgxError
from cfgx.checks.running import check_job
from cfgx.translator.ledger import build_ledger
from cfgx.translator.provenance import is_unedited
from cfgx.translator.read import read_job
from cfgx.translator.round_trip import read_back, unexplained
from cfgx.translator.write import write_job
from tests.jobs import held, read
from tests.translator.huggingface.jobs import INLINE_DEEPSPEED, SOURCES, USUAL, launched

MEGATRON = (
    "torchrun --nproc_per_node 8 pretrain_gpt.py --micro-batch-size 2 --global-batch-size 64"
    " --train-iters 1000 --lr 3e-4 --lr-warmup-iters 100 --bf16 --use-distributed-optimizer {}"
)


def fates(output):
    return {row.setting: row.fate for row in build_ledger(output)}


def from_megatron(flags, target="huggingface", engine=None):
    return write_job(read({"run.sh": MEGATRON.format(flags)}), target, engine)


def test_a_lost_ramp_answers_for_the_schedule_and_does_not_limit_the_ranks():
    script = (
        "torchrun --nproc_per_node 8 pretrain_gpt.py --tensor-model-parallel-size 4 --micro-batch-size 1"
        " --global-batch-size 64 --rampup-batch-size 2 2 6400 --train-samples 64000 --lr 3e-4"
        " --lr-warmup-samples 640 --bf16"
    )
    output = write_job(read({"run.sh": script}, dialect="megatron@0.12.0"), "huggingface")
    back = read_back(output, "out")
    assert fates(output)["--rampup-batch-size"] == "changed"
    assert unexplained(output, back) == []
    assert (back.plan.parallel.world, back.plan.batch.global_) == (8, 64)


@pytest.mark.parametrize("name", SOURCES)
def test_an_ordinary_job_needs_no_allow_and_reads_back(name):
    targets = [("huggingface", engine) for engine in (None, "deepspeed", "fsdp2")]
    for target, engine in (*targets, ("huggingface@4.x", None), ("deepspeed", None), ("colossalai", None)):
        output = write_job(read(SOURCES[name]), target, engine)
        assert "changed" not in fates(output).values(), (target, engine)
        assert unexplained(output, read_back(output, "out")) == [], (target, engine)


@pytest.mark.parametrize(
    ("flags", "written"),
    [
        ("--lr-decay-style linear", "--lr_scheduler_type linear"),
        ("--lr-decay-style constant", "--lr_scheduler_type constant_with_warmup"),
        ("--lr-decay-style cosine --min-lr 3e-5", "--lr_scheduler_type cosine_with_min_lr"),
        ("--lr-decay-style linear --min-lr 3e-5", "--lr_scheduler_type polynomial"),
        ("--lr-decay-style cosine --lr-decay-iters 800", "--lr_scheduler_type warmup_stable_decay"),
        ("--lr-decay-style cosine --lr-decay-iters 800 --min-lr 3e-5", "def learning_rate(step):"),
    ],
)
def test_a_schedule_is_the_trainers_own_where_that_is_exact(flags, written):
    output = from_megatron(flags, engine="fsdp2")
    assert written in "".join(output.files.values())
    assert unexplained(output, read_back(output, "out")) == []


@pytest.mark.parametrize(("style", "written"), [("cosine", '{"min_lr_rate": 0.1}'), ("linear", "LambdaLR")])
def test_no_schedule_asks_deepspeeds_optimizer_for_its_defaults(style, written):
    output = from_megatron(f"--lr-decay-style {style} --min-lr 3e-5")
    assert written in "".join(output.files.values())
    assert unexplained(output, read_back(output, "out")) == []


def test_the_ledger_owns_up_to_what_the_trainer_lacks():
    flags = "--tensor-model-parallel-size 2 --optimizer-cpu-offload --use-precision-aware-optimizer"
    found = fates(from_megatron(flags, engine="fsdp2"))
    assert found["--tensor-model-parallel-size"] == found["--use-distributed-optimizer"] == "manual"
    assert (
        fates(from_megatron("--calculate-per-token-loss", "huggingface@4.45"))["--calculate-per-token-loss"]
        == "changed"
    )


def test_each_release_gets_its_own_spellings():
    flags = (
        f"{USUAL} --warmup_ratio 0.1 --evaluation_strategy epoch --gradient_checkpointing --fsdp full_shard"
    )
    new, old = (write_job(launched(flags), target).files for target in ("huggingface", "huggingface@4.40"))
    assert all(
        flag in new["launch.sh"] for flag in ("--warmup_steps 0.1", "--eval_strategy", "--activation_c")
    )
    assert all(
        flag in old["launch.sh"] for flag in ("--warmup_ratio 0.1", "--evaluation_strategy", "--gradient_c")
    )
    assert json.loads(new["fsdp_config.json"]) == {"version": 2, "reshard_after_forward": True}


def test_an_engine_is_only_for_a_target_that_has_it():
    with pytest.raises(CfgxError, match="no engine"):
        from_megatron("", "deepspeed", "fsdp2")


def test_an_edited_entry_is_neither_trusted_nor_read_as_written():
    files = from_megatron("--lr-decay-style cosine --lr-decay-iters 800 --min-lr 3e-5").files
    assert is_unedited(read(files), held(files))
    files["entry.py"] = files["entry.py"].replace("learning_rate(step) /", "learning_rate(step + 1) /")
    assert read(files).is_unknown("schedule.decay")
    assert not is_unedited(read(files), held(files))


@pytest.mark.parametrize("text", ["$(touch made)", "it's \\", "a\ntouch made"])
def test_bash_hands_the_scripts_own_arguments_on_as_text(text, tmp_path):
    quoted = "'" + text.replace("'", "'\\''") + "'"
    script = write_job(launched(f"{USUAL} --data_path {quoted}"), "huggingface").files["launch.sh"]
    stand_in = 'torchrun() { printf "%s\\0" "$@"; }\n'
    done = subprocess.run(["bash", "-c", stand_in + script], cwd=tmp_path, capture_output=True, text=True)
    words = done.stdout.split("\0")
    assert words[words.index("--data_path") + 1] == text, done.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("target", ["deepspeed", "huggingface"])
def test_an_accelerate_yaml_alone_leaves_the_optimizer_to_the_user(target):
    yaml = f"num_processes: 4\n{INLINE_DEEPSPEED}"
    output = write_job(read({"a.yaml": yaml}, given={"batch.micro": "2", "batch.accumulation": "2"}), target)
    assert output.inputs.keys() & {"OPTIMIZER", "build_optimizer()"}
    assert not [each for each in check_job(read_back(output, "out")) if each.finding.severity == "error"]


@pytest.mark.parametrize("source", ["examples/deepspeed", "examples/colossalai-gpc", "examples/megatron"])
def test_the_output_falls_into_none_of_the_trainers_traps(source):
    reading = read_job(source, Files(), world_size=32 if "gpc" in source else None)
    found = check_job(read_back(write_job(reading, "huggingface"), "out"))
    assert [each.finding.code for each in found if each.finding.severity != "info"] == []


def test_the_example_reads():
    assert read_job("examples/huggingface", Files()).plan.batch.global_ == 256


def test_a_width_alone_fills_the_buckets_and_writes_no_model():
    files = write_job(read(SOURCES["all-auto"], given={"model.hidden": "64"}), "deepspeed").files
    assert "model/config.json" not in files
    assert json.loads(files["ds_config.json"])["zero_optimization"]["reduce_bucket_size"] == 64 * 64
