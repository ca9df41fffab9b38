"""A written job's run that changes its layout at each step, against the same run left alone."""

import json

import pytest

from cfgx.base.files import Files
from cfgx.checkpoints.converting import convert_checkpoint
from cfgx.checkpoints.opening import open_checkpoint
from cfgx.translator.continuing import job_facts
from cfgx.translator.read import read_job
from tests.codegen.written_runs import LLAMA, NO_DROPOUT, PIPELINE, TENSOR, ZERO_3, WrittenJob

pytestmark = [pytest.mark.frameworks, pytest.mark.thorough]

RUN = NO_DROPOUT + "--train-iters 8 --eval-iters 0 --weight-decay 0.1 --clip-grad 0 --adam-eps 1e-5 "
RUN += "--make-vocab-size-divisible-by 1 "
STAGE_1 = "--use-distributed-optimizer "
RINGS = {
    "llama": (LLAMA, [(TENSOR, None), ("", ZERO_3), (PIPELINE + STAGE_1, None), (TENSOR + STAGE_1, None)]),
    "tied gpt2": ("", [(PIPELINE, None), (PIPELINE + STAGE_1, None)]),
}
# Megatron's mock data takes seconds to draw.
FEW_DOCUMENTS = """
from megatron.core.datasets.gpt_dataset import MockGPTLowLevelDataset
MockGPTLowLevelDataset.size = 100
"""


def facts(job):
    return job_facts(read_job(str(job.folder / "launch.sh"), Files()))


def run_ring(rank_server, folder, model, layouts, tolerance=5e-6):
    first = WrittenJob(rank_server, folder / "first", RUN + model)
    first.run("out", prelude=FEW_DOCUMENTS)
    jobs = [WrittenJob(rank_server, folder / str(n), RUN + model + f, g) for n, (f, g) in enumerate(layouts)]
    saved, found = first.folder / "out" / "step-2", []
    for step, job in enumerate([*jobs, first], 3):
        start = job.folder / "checkpoint"
        convert_checkpoint(saved, "deepspeed", start, target_job=facts(job))
        stop = [] if job is first else ["--stop-at-step", str(step)]
        job.run("moved", *stop, prelude=FEW_DOCUMENTS, START_CHECKPOINT=str(start))
        saved, found = job.folder / "moved", found + job.metrics("moved")
    for key, bound in (("step", 0), ("samples", 0), ("lr", 1e-12), ("loss", tolerance)):
        wanted = [each[key] for each in first.metrics("out")[2:]]
        assert [each[key] for each in found] == pytest.approx(wanted, abs=bound), key
    return jobs


@pytest.mark.parametrize("name", RINGS)
def test_a_run_goes_on_through_each_layout(rank_server, tmp_path, name):
    jobs = run_ring(rank_server, tmp_path, *RINGS[name])

    for step, job in enumerate(jobs, 3):
        (job.folder / "moved" / f"step-{step}" / "progress.json").unlink()
        assert open_checkpoint(job.folder / "moved").progress[:4] == (step, step, step, 4 * step)


def test_a_start_checkpoint_that_does_not_fit_stops_the_job(rank_server, tmp_path):
    job = WrittenJob(rank_server, tmp_path, RUN)
    start = tmp_path / "checkpoint"
    start.mkdir()
    (start / "progress.json").write_text(json.dumps({"version": 1, "step": 3, "files": {"latest": 12}}))

    printed = job.run("out", world=1, expected=1, START_CHECKPOINT=str(start))
    assert "is not whole: latest is missing or cut" in printed
