"""The smoke run's hop, from a Megatron script to DeepSpeed, with faults planted in the conversion."""

from functools import partial

import pytest

import cfgx
from cfgx.runtime.worker import Worker
from cfgx.smoke import hopping, starting, verify
from scripts.checkpoint_matrix import faults
from scripts.checkpoint_matrix.cases import LLAMA
from tests.checkpoints.commands.saved_runs import edit, save_for

pytestmark = [pytest.mark.frameworks, pytest.mark.thorough]

# So low a rate that the losses alone would not show a lost optimizer state.
RUN = f"""torchrun --nproc_per_node 1 pretrain_gpt.py {" ".join(LLAMA.split())} \\
  --num-layers 1 --hidden-size 16 --ffn-hidden-size 16 --num-attention-heads 4 --seq-length 8 \\
  --max-position-embeddings 8 --tokenizer-type NullTokenizer --vocab-size 128 --mock-data \\
  --micro-batch-size 4 --global-batch-size 24 --train-samples 96000 --lr 1e-4 --lr-warmup-samples 48001 \\
  --load elsewhere
"""


@pytest.fixture(scope="module")
def remembered():
    return {}


@pytest.fixture
def convert(smoke, remembered, tmp_path, monkeypatch):
    """The stages before the hop run for the first test only."""

    def once(run):
        def recalled(worker, native, *arguments):
            key = repr((run.__name__, native["driver"], arguments))
            if key not in remembered:
                remembered[key] = run(worker, native, *arguments)
            return remembered[key]

        return recalled

    if remembered:
        monkeypatch.setattr(starting, "start_jobs", lambda *_, **__: None)
    for stage in ("full_size", "miniature"):
        monkeypatch.setattr(Worker, stage, once(getattr(Worker, stage)))
    monkeypatch.setattr(
        verify, "verify_sides", lambda a, b, options, _, hop: smoke.verify(a, b, options, hop)
    )
    monkeypatch.chdir(tmp_path)
    (tmp_path / "run.sh").write_text(RUN)
    save_for(tmp_path / "run.sh", tmp_path / "saved")
    return partial(cfgx.convert, "run.sh", "deepspeed", output="port", checkpoint="saved")


def test_a_right_hop_covers_the_state(convert):
    result = convert(verify=True)
    verdict = result.verification
    assert (result.ok, verdict.status, verdict.covered["state"]) == (True, "passed", "compared"), (
        result.findings
    )
    assert "next 2 steps in fp32" in verdict.checked[-1]


def all_but_the_weights(state):
    faults.leave_qkv_interleaved(state, only="exp_avg_sq")
    faults.miscount_step(state)


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        (faults.drop_moments, ["its exp_avg after step 4", "its change in weights"]),
        (all_but_the_weights, ["counted 5 updates after step 4, not 4", "its exp_avg_sq after step 4"]),
        (faults.restart_data, ["other samples", "its loss at step 3"]),
    ],
)
def test_a_wrong_hop_fails(convert, monkeypatch, fault, said):
    monkeypatch.setattr(
        hopping, "run_conversion", lambda request, *_, **__: faults.convert_with(fault, request)
    )
    result = convert()
    assert (result.ok, result.verification.status) == (False, "failed")
    assert [words for words in said if words not in " ".join(result.verification.faults)] == []


def test_without_a_hop_the_verdict_is_partial(convert, tmp_path):
    edit(tmp_path / "run.sh", "--load elsewhere", "--step-batch-size-schedule '0:8 800:24'")
    verdict = convert().verification
    assert (verdict.status, verdict.covered["state"]) == ("partial", "not-compared")
    assert any("converted checkpoint was not checked, since" in gap for gap in verdict.gaps)
    assert "not compared: checkpoint" in verdict.scope
