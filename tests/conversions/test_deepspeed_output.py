"""The DeepSpeed output on the real engine, where the smoke matrix does not reach: features in combination."""

import pytest

from cfgx.runtime.drivers.protocol import Miniature
from cfgx.smoke.traces import compare_traces, moved
from tests.conversions.features import FULL_RECOMPUTE
from tests.conversions.running import changed, convert, pair, reasons
from tests.conversions.sources import CHECKPOINTED_MODEL, booster, megatron

pytestmark = [pytest.mark.frameworks, pytest.mark.thorough]

PIPELINE = "--pipeline-model-parallel-size 2"
SGD = "torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.9, weight_decay=0.01)"
COUPLED = "torch.optim.Adam(model.parameters(), lr=2e-4, weight_decay=0.1)"
OFFLOAD = 'LowLevelZeroPlugin(stage=2, precision="fp32", max_norm=1.0, cpu_offload=True)'
JOBS = {
    "pipeline-recompute": megatron(f"{PIPELINE} {FULL_RECOMPUTE}", world=2),
    "pipeline-tensor": megatron(f"{PIPELINE} --tensor-model-parallel-size 2", world=4),
    "sgd": booster(optimizer=SGD),
    "coupled-decay-offload": booster(OFFLOAD, optimizer=COUPLED, model=CHECKPOINTED_MODEL),
    "fp16-autocast": booster(booster=', mixed_precision="fp16"'),
}


@pytest.mark.parametrize("name", JOBS)
def test_it_trains_as_its_source_does(conversions, tmp_path, name):
    conversion = convert(JOBS[name], "deepspeed", tmp_path)
    verdict = conversions.verify(*pair(conversion))
    assert (verdict.status, reasons(verdict), changed(conversion)) == ("passed", [], [])


def test_a_growing_batch_is_updated_at_its_end(worker, tmp_path):
    """The pipeline engine, which does not count micro-batches to find the update, is the yardstick."""
    batch = '--micro-batch-size 2 --step-batch-size-schedule "0:2 2048:6 16384:8"'
    schedule = "--train-iters 10 --lr-decay-style constant"
    runs = []
    for stages in (1, 2):
        job = megatron(
            f"--pipeline-model-parallel-size {stages}", world=stages, batch=batch, schedule=schedule
        )
        native = pair(convert(job, "deepspeed", tmp_path / str(stages))).target
        module = tmp_path / str(stages) / "deepspeed" / "train_setup.py"
        # Under these names the driver leaves the ramp-up in.
        module.write_text(module.read_text().replace("BATCH_RAMP", "RAMP").replace("global_batch", "size"))
        mini = Miniature(world=stages, pipeline=stages, accumulation=4, steps=4)
        runs.append(worker("deepspeed").miniature(native, mini))
        assert [len(step.samples) for step in runs[-1].steps] == [2, 6, 8, 8], runs[-1].message
    assert moved(runs[0])
    assert compare_traces(*runs, mini) == []
