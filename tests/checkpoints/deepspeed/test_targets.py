"""Which form a job gets, and what is refused or reported before anything is written."""

import pytest

from cfgx.base.findings import CfgxError
from cfgx.checkpoints.formats.deepspeed import writer
from cfgx.checkpoints.opening import open_checkpoint
from cfgx.checkpoints.pieces import write_pieces
from cfgx.checkpoints.state import JobFacts, LossScale, Progress
from cfgx.checkpoints.storage import torch_files
from tests.checkpoints.core.states import config_of, state_of

OWN = {"first.weight": (3, 2), "first.bias": (3,)}
FP16 = {"sharding.stage": 2, "precision.dtype": "fp16"}


def job(plan, config=None, **native):
    return JobFacts("deepspeed", config=config, plan=plan, native=native)


@pytest.mark.parametrize(
    ("plan", "words"),
    [
        ({"sharding.stage": 1, "parallel.tensor": 2}, "split themselves"),
        ({"sharding.stage": 1, "parallel.pipeline": 2}, "layer's index"),
        ({"sharding.stage": 1, "parallel.expert": 2}, "MoE"),
        ({"sharding.stage": 3, "offload.optimizer": "nvme"}, "NVMe"),
        ({"sharding.stage": 0, "precision.dtype": "bf16"}, "16-bit"),
        ({"sharding.stage": 0}, "groups"),
    ],
)
def test_a_job_that_could_not_load_it_is_refused(plan, words):
    with pytest.raises(CfgxError, match=words):
        writer.plan(state_of(shapes=OWN), job(plan))


@pytest.mark.parametrize(
    ("native", "lost"),
    [({"torch_adam": True}, ["Adam's step"]), ({"torch_adam": False}, []), ({"has_hook": True}, [])],
)
def test_a_script_is_told_of_the_step_that_stage_3_shares(native, lost):
    planned = writer.plan(state_of(shapes=OWN), job({"sharding.stage": 3}, **native))

    assert [omission.what for omission in planned.omissions] == lost


@pytest.mark.parametrize("model_type", ["gpt2", "gpt_neox", "qwen3", "mixtral"])
def test_a_pipeline_comes_back_under_the_familys_names(tmp_path, model_type):
    state = state_of(config_of(model_type))
    piped = job({"sharding.stage": 1, "parallel.pipeline": 2}, state.config, has_hook=True)
    write_pieces(tmp_path, writer.plan(state, piped).pieces)

    assert list(tmp_path.glob("global_step3/zero/4.block.*"))
    assert list(open_checkpoint(tmp_path).parameters) == list(state.parameters)


def test_the_saved_scaler_has_the_jobs_settings(tmp_path):
    state = state_of(shapes=OWN, progress=Progress(3, 2, 2, 24, LossScale(512.0, 1, -1)))
    write_pieces(tmp_path, writer.plan(state, job(FP16 | {"precision.scale_window": 7})).pieces)

    scaler = torch_files.load(tmp_path / "global_step3/zero/optimizer_state.pt")["loss_scaler"].fields
    assert [scaler[key] for key in ("cur_scale", "scale_window", "cur_hysteresis")] == [512, 7, 1]
