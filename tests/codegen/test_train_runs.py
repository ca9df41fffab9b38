"""The written train.py on real DeepSpeed ranks: stopping, killing, resuming, and how models are built."""

import math
import signal
from pathlib import Path

import pytest

from tests.codegen.written_runs import LLAMA, NO_DROPOUT, PIPELINE, TENSOR, ZERO_3, WrittenJob

pytestmark = [pytest.mark.frameworks, pytest.mark.thorough]

KILL_IN_SECOND_SAVE = """
import os, signal, train_setup
save_state = train_setup.save_state
def save_and_die(state, folder):
    save_state(state, folder)
    if state.engine.global_steps == 4:
        os.kill(os.getpid(), signal.SIGKILL)
train_setup.save_state = save_and_die
"""
RECORD_WEIGHTS = """
import json, os, deepspeed, torch, train_setup
setup = train_setup.setup
def recording(build):
    state, found = setup(build() if os.environ.get("UNSEEDED") else build), {}
    for name, weight in state.engine.module.named_parameters():
        with deepspeed.zero.GatheredParameters(weight):
            found[name] = [weight.float().std().item(), weight.double().sum().item()]
    with open(f"{os.environ['OUTPUT_DIR']}/weights-{os.environ['RANK']}.json", "w") as file:
        json.dump(found, file)
    return state
train_setup.setup = recording
if os.environ.get("UNSEEDED"):
    train_setup.SEED += int(os.environ["RANK"])
"""


def assert_megatrons_initialization(weights):
    """Megatron draws with --init-method-std, divided by sqrt(2 x layers) for the last projections."""
    for name, (deviation, total) in weights.items():
        if name.endswith("bias"):
            assert total == 0, name
        elif "norm" in name or "ln_" in name:
            assert (deviation, total) == (0, 64), name
        else:
            is_last = name.endswith(("c_proj.weight", "o_proj.weight", "down_proj.weight"))
            assert deviation == pytest.approx(0.05 if is_last else 0.1, rel=0.1), name


@pytest.mark.parametrize(
    ("flags", "given"),
    [
        ("--tensorboard-dir board", None),
        ("--bf16", ZERO_3),
        (PIPELINE + "--fp16 --initial-loss-scale 1024", None),
        (TENSOR + LLAMA + "--use-distributed-optimizer", None),
    ],
    ids=["stage 0", "stage 3", "pipeline", "AutoTP"],
)
def test_a_run_that_is_killed_in_a_save_resumes_exactly(rank_server, tmp_path, flags, given):
    job = WrittenJob(rank_server, tmp_path, flags, given)
    printed = job.run("whole", prelude=RECORD_WEIGHTS)
    job.run("broken", prelude=KILL_IN_SECOND_SAVE, expected=-signal.SIGKILL)
    assert [path.name for path in (tmp_path / "broken").glob("step-*")] == ["step-2"]
    assert "resuming from" in job.run("broken", "--stop-at-step", "3")
    assert len(job.metrics("broken")) == 3
    job.run("broken")

    whole = job.metrics("whole")
    assert job.metrics("broken") == whole
    assert [(each["step"], each["samples"]) for each in whole] == [(1, 4), (2, 8), (3, 12), (4, 16)]
    assert [each["lr"] for each in whole] == pytest.approx([0, 0.005, 0.01, 0.005])
    assert all(each["grad_norm"] > 0 for each in whole)
    assert printed.count("tokens/s") == 4 and printed.count("validation loss") == 2
    assert bool(list(tmp_path.glob("whole/tensorboard/events*"))) == ("tensorboard" in flags)
    first, second = job.weights("whole")
    assert_megatrons_initialization(first | second)
    for name in first.keys() & second.keys():
        is_split = TENSOR in flags and "_proj" in name
        assert "lm_head" in name or (first[name] != second[name]) == is_split, name


def test_setup_makes_the_ranks_of_a_built_model_equal(rank_server, tmp_path):
    job = WrittenJob(rank_server, tmp_path, TENSOR + LLAMA + "--use-distributed-optimizer")
    job.run("out", "--stop-at-step", "0", prelude=RECORD_WEIGHTS, UNSEEDED="1")

    first, second = (weights["model.embed_tokens.weight"] for weights in job.weights("out"))
    assert first == second


SAVE_MODEL = """
import os, torch, train_setup
if os.environ["RANK"] == "0":
    from transformers import AutoConfig, AutoModelForCausalLM
    model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(train_setup.MODEL_FOLDER))
    model.bfloat16().save_pretrained(os.environ["PRETRAINED_MODEL"])
raise SystemExit(0)
"""
SHORT_DOCUMENTS = """
from megatron.core.datasets.gpt_dataset import MockGPTLowLevelDataset
MockGPTLowLevelDataset.max_sequence_length, MockGPTLowLevelDataset.size = 8, 1000
"""


def test_layouts_train_the_same_from_trained_weights_on_packed_documents(rank_server, tmp_path):
    packed = NO_DROPOUT + "--finetune --load base --transformer-impl local --no-masked-softmax-fusion "
    packed += "--reset-position-ids --reset-attention-mask --eod-mask-loss "
    layouts = {"plain": (packed, None), "sharded": (packed, ZERO_3), "piped": (packed + PIPELINE, None)}
    layouts["unmasked"] = (packed.replace("--reset-attention-mask", ""), None)
    trained, found = {"PRETRAINED_MODEL": str(tmp_path / "trained")}, {}
    for name, (flags, given) in layouts.items():
        job = WrittenJob(rank_server, tmp_path / name, flags, given)
        if not found:
            job.run("out", prelude=SAVE_MODEL, world=1, **trained)
        job.run("out", prelude=SHORT_DOCUMENTS, **trained)
        found[name] = [value for each in job.metrics("out") for value in (each["loss"], each["grad_norm"])]

    assert found["sharded"] == pytest.approx(found["plain"], rel=1e-4)
    assert found["piped"] == pytest.approx(found["plain"], rel=1e-4)
    assert not math.isclose(found["unmasked"][0], found["plain"][0], rel_tol=1e-4)


NO_MODEL = "import train_setup; train_setup.setup = None"


def test_bad_input_stops_before_a_model_is_built(rank_server, tmp_path):
    job = WrittenJob(rank_server, tmp_path, "")
    stops = {"prelude": NO_MODEL, "world": 1, "expected": 1}

    assert "the batch sizes are for 2 ranks, not 1" in job.run("out", **stops)
    assert "is in the source's checkpoint folder" in job.run(Path("saved/new").resolve(), **stops)
    assert not Path("saved").exists()
    job = WrittenJob(rank_server, tmp_path, "", {"optimizer.name": "lamb"})
    assert "fill in build_optimizer()" in job.run("out", **stops)


def test_a_run_does_not_resume_under_another_rate(rank_server, tmp_path):
    WrittenJob(rank_server, tmp_path, "").run("out", "--stop-at-step", "1")
    printed = WrittenJob(rank_server, tmp_path, "--lr 0.02").run("out", expected=1)
    assert "was trained with initial_lr 0.01," in printed and "this job has initial_lr 0.02," in printed


@pytest.mark.parametrize("stage", ["0", "1", "3"])
def test_a_run_resumes_although_every_step_so_far_has_overflowed(rank_server, tmp_path, stage):
    flags = "--fp16 --initial-loss-scale 1048576 --hysteresis 1 --train-iters 8"
    job = WrittenJob(rank_server, tmp_path, flags, {"sharding.stage": stage})
    job.run("whole")
    job.run("parts", "--stop-at-step", "1")
    job.run("parts")

    whole = job.metrics("whole")
    assert not whole[0]["grad_norm"] and whole[-1]["grad_norm"] > 0
    assert job.metrics("parts") == whole
