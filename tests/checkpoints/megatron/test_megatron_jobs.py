"""What the written job and the written checkpoint tell each other, without a run."""

import os
import subprocess

import pytest

from cfgx.base.findings import CfgxError
from cfgx.checkpoints.formats.megatron import writer
from cfgx.checkpoints.opening import open_checkpoint
from cfgx.checkpoints.pieces import write_pieces
from cfgx.checkpoints.spans import nbytes
from cfgx.checkpoints.state import JobFacts, LossScale, ParameterGroup, Progress
from cfgx.translator.continuing import job_facts
from cfgx.translator.ledger import build_ledger
from cfgx.translator.write import write_job
from tests.checkpoints.core.states import config_of, state_of
from tests.jobs import read
from tests.models import cases

LLAMA = f"{cases.LLAMA} --vocab-size 128"


def continuing(flags, program="gpt"):
    return write_job(cases.megatron_job(flags, program), "megatron", continues=True)


def written(state, job, folder):
    planned = writer.plan(state, job)
    write_pieces(folder, planned.pieces)
    return open_checkpoint(folder), planned.omissions


@pytest.mark.parametrize(
    "flag",
    [
        "--load old",
        "--finetune",
        "--no-load-optim",
        "--pretrained-checkpoint old",
        "--ckpt-step 7",
        "--ckpt-format torch",
        "--use-checkpoint-opt-param-scheduler",
        "--use-megatron-fsdp",
    ],
)
def test_a_continuing_job_leaves_out_what_would_keep_it_from_loading(flag):
    output = continuing(f"--use-distributed-optimizer {flag}")
    assert f"\n    {flag.split()[0]}" not in output.files["launch.sh"].replace("opt_param", "opt-param")
    assert "refusal" not in job_facts(read(output.files)).native
    assert not [row for row in build_ledger(output) if row.fate in ("changed", "unknown")]


def test_a_length_that_is_given_at_the_start_overrides_the_saved_schedule():
    assert "--override-opt" in continuing("--train-iters $N").files["launch.sh"]
    assert "--override-opt" not in continuing("").files["launch.sh"]


def test_a_kept_program_loads_its_own_checkpoint_before_the_converted_one(tmp_path):
    (tmp_path / "launch.sh").write_text(continuing("", "bert").files["launch.sh"])
    (tmp_path / "torchrun").write_text('#!/bin/bash\nwhile [[ $1 != --load ]]; do shift; done\necho "$2"\n')
    (tmp_path / "torchrun").chmod(0o755)

    def start():
        variables = {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"}
        ended = subprocess.run(
            ["bash", tmp_path / "launch.sh"], env=variables, capture_output=True, text=True
        )
        return ended.returncode, ended.stdout.strip()

    assert start() == (1, "")
    for name in ("checkpoint", "output"):
        (tmp_path / name).mkdir(exist_ok=True)
        (tmp_path / name / "latest_checkpointed_iteration.txt").write_text("3")
        (tmp_path / name / "metrics.jsonl").touch()
        assert start() == (0, str(tmp_path / name))


@pytest.mark.parametrize("flags", ["--ckpt-format torch", "--use-megatron-fsdp", "--use-checkpoint-args"])
def test_a_job_that_cannot_load_torch_dist_is_refused(flags):
    with pytest.raises(CfgxError, match=flags):
        writer.plan(state_of(config_of()), job_facts(cases.megatron_job(f"{LLAMA} {flags}")))


@pytest.mark.parametrize(("model_type", "message"), [("gemma", "gemma"), ("bert", "embeddings.LayerNorm")])
def test_a_model_that_megatron_cannot_build_is_refused(model_type, message):
    with pytest.raises(CfgxError, match=message):
        writer.plan(state_of(config_of(model_type)), JobFacts())


def test_the_schedule_stays_behind_by_the_steps_that_overflowed(tmp_path):
    progress = Progress(5, 3, 3, 10, LossScale(1024.0, 2, 1))
    job = job_facts(cases.megatron_job(LLAMA))
    found, _ = written(state_of(config_of(), progress=progress), job, tmp_path)
    assert found.progress == progress
    assert found.native["scheduler"]["num_steps"] == 6


def test_without_a_job_it_names_the_flags_that_the_load_needs(tmp_path):
    state = state_of(config_of())
    with pytest.raises(CfgxError, match="learning rate"):
        writer.plan(state, JobFacts())
    state.groups = [ParameterGroup(tuple(state.parameters), {"lr": 0.001, "initial_lr": 0.003})]
    _, [omission] = written(state, JobFacts(), tmp_path)
    assert omission.why.endswith("--override-opt-param-scheduler --lr 0.003 --min-lr 0.0")


def test_the_masters_of_an_fp32_run_take_no_room():
    state = state_of(config_of(hidden_size=128))
    needed = sum(nbytes(tensor) for slots in state.parameters.values() for tensor in slots.values())
    pieces = writer.plan(state, job_facts(cases.megatron_job(LLAMA))).pieces
    assert needed < sum(piece.size for piece in pieces) < 1.1 * needed
