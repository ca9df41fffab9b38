"""The written train.py, on the real megatron-core."""

import pytest

import cfgx
from tests.translator.data.jobs import write_tokenizer
from tests.translator.megatron.starting import Starter, write_documents

pytestmark = [pytest.mark.frameworks, pytest.mark.thorough]

JOB = """--num-layers 2 --hidden-size 32 --num-attention-heads 4 --seq-length 16 --max-position-embeddings 16
    --tokenizer-type NullTokenizer --vocab-size 128 --data-path data --split 80,20,0 --num-workers 0
    --micro-batch-size 2 --global-batch-size 8 --train-iters 5 --lr 3e-3 --lr-warmup-iters 1
    --eval-iters 1 --eval-interval 4 --log-interval 1 --save theirs"""
LAYOUTS = {
    "sharded optimizer": "--use-distributed-optimizer --bf16 --eod-mask-loss --tensorboard-dir theirs/logs",
    "fsdp": "--use-megatron-fsdp --ckpt-format fsdp_dtensor --clip-grad 0 --swiglu --num-layers 1",
    "tensor": "--tensor-model-parallel-size 2 --sequence-parallel --eval-micro-batch-size 4",
    "interleaved": "--pipeline-model-parallel-size 2 --num-virtual-stages-per-pipeline-rank 2 --num-layers 4",
}


@pytest.fixture(scope="module")
def starter():
    started = Starter()
    yield started
    started.close()


def convert(folder, flags, ranks=2, job=JOB):
    write_documents(folder / "data", 128)
    words = " ".join(f"{job} {flags}".split())
    (folder / "run.sh").write_text(f"torchrun --nproc_per_node {ranks} pretrain_gpt.py {words}\n")
    assert cfgx.convert(folder / "run.sh", "megatron", output=folder / "out", verify=False).ok


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_stopped_run_resumes_exactly(starter, tmp_path, layout):
    convert(tmp_path, LAYOUTS[layout])
    whole = starter.train(tmp_path, "whole")
    assert [(line["step"], line["samples"]) for line in whole] == [(step, 8 * step) for step in range(1, 6)]
    assert [line["lr"] for line in whole] == pytest.approx([0, 3e-3, 2.25e-3, 1.5e-3, 0.75e-3])
    assert all(line["grad_norm"] > 0 for line in whole)
    assert starter.train(tmp_path, "parts", "--stop-at-step", "3") == whole[:3]
    assert starter.train(tmp_path, "parts") == whole
    assert not (tmp_path / "theirs").exists()


@pytest.mark.parametrize("flags", ["--optimizer sgd", "--fp16 --initial-loss-scale 4194304 --hysteresis 1"])
def test_state_that_does_not_exist_yet_can_be_loaded(starter, tmp_path, flags):
    convert(tmp_path, flags, ranks=1)
    starter.train(tmp_path, "run", "--stop-at-step", "1")
    assert len(starter.train(tmp_path, "run", "--stop-at-step", "2")) == 2


def test_a_batch_ramp_on_mock_data_resumes(starter, tmp_path):
    job = JOB.replace("--global-batch-size 8", "--eval-global-batch-size 8").replace("--data-path data", "")
    convert(tmp_path, "--mock-data --step-batch-size-schedule '0:4 128:8'", ranks=1, job=job)
    starter.train(tmp_path, "run", "--stop-at-step", "1")
    assert [line["samples"] for line in starter.train(tmp_path, "run")] == [4, 8, 16, 24, 32]


def test_a_kill_during_a_save_leaves_the_one_before(starter, tmp_path):
    convert(tmp_path, "--save-interval 2", ranks=1)
    whole = starter.train(tmp_path, "run", "--stop-at-step", "4")
    (tmp_path / "run/latest_checkpointed_iteration.txt").write_text("2")
    (tmp_path / "run/latest_train_state.pt").write_text("")
    assert starter.train(tmp_path, "run", "--stop-at-step", "4") == whole
    assert starter.train(tmp_path, "run", "--stop-at-step", "3") == whole


def test_a_fine_tune_resumes_from_its_own_checkpoint(starter, tmp_path):
    convert(tmp_path, "--eval-iters 0", ranks=1)
    new = starter.train(tmp_path, "base")
    tuning = ("--load", "base", "--finetune")
    whole = starter.train(tmp_path, "whole", *tuning)
    assert whole[0]["loss"] < new[0]["loss"]
    starter.train(tmp_path, "parts", *tuning, "--stop-at-step", "1")
    assert starter.train(tmp_path, "parts", *tuning) == whole


@pytest.mark.parametrize(
    ("arguments", "output", "cause"),
    [
        (["--data-path", "absent"], "run", "absent.bin is missing"),
        (["--split", "99998,1,1"], "run", "too few for --split 99998,1,1"),
        ([], "theirs/inside", "the source's checkpoint folder"),
        (["--save", "theirs"], "run", "as OUTPUT_DIR"),
    ],
)
def test_bad_input_stops_it_before_a_model_is_built(starter, tmp_path, arguments, output, cause):
    convert(tmp_path, "", ranks=1)
    statuses, logs = starter.start(tmp_path, *arguments, OUTPUT_DIR=output)
    assert statuses == {1}
    assert cause in logs
    assert "number of parameters" not in logs
    assert not (tmp_path / "theirs").exists()


def test_a_cut_data_file_stops_it(starter, tmp_path):
    convert(tmp_path, "", ranks=1)
    data = tmp_path / "data.bin"
    whole = data.read_bytes()
    data.write_bytes(whole[:-1])
    statuses, logs = starter.start(tmp_path, OUTPUT_DIR="run")
    assert statuses == {1}
    assert f"data.bin is cut: it has {len(whole) - 1} of {len(whole)} bytes" in logs


def test_another_rank_count_stops_it_at_once(starter, tmp_path):
    convert(tmp_path, "")
    launch = tmp_path / "out/launch.sh"
    launch.write_text(launch.read_text().replace("GPUS_PER_NODE=2", "GPUS_PER_NODE=1"))
    statuses, logs = starter.start(tmp_path, OUTPUT_DIR="run")
    assert statuses == {1}
    assert "for 2 ranks, not 1" in logs
    assert not (tmp_path / "run").exists()


def test_a_hugging_face_tokenizer_stands_for_the_same_end_token(starter, tmp_path):
    convert(tmp_path, "--eod-mask-loss", ranks=1)
    plain = starter.train(tmp_path, "plain", "--stop-at-step", "2")
    other = tmp_path / "other"
    write_tokenizer(other / "words", 128)
    job = JOB.replace("NullTokenizer --vocab-size 128", "HuggingFaceTokenizer --tokenizer-model words")
    convert(other, "--eod-mask-loss", ranks=1, job=job)
    assert starter.train(other, "run", "--stop-at-step", "2") == plain
