"""On the real frameworks, a rescaled job trains as the original does, and an unedited one does not."""

import pytest

from cfgx.api.verifying import native_of
from tests.jobs import read
from tests.rescaling.jobs import BOOSTER, GPC, ZERO, megatron, rescaled

pytestmark = pytest.mark.frameworks
thorough = pytest.mark.thorough

SPLIT = "--micro-batch-size 2 --pipeline-model-parallel-size 2 --hidden-dropout 0 --attention-dropout 0"


@pytest.mark.parametrize(
    ("files", "world", "to"),
    [
        pytest.param({"ds.json": ZERO}, 8, 2, id="deepspeed"),
        pytest.param(megatron(SPLIT), 8, 4, id="megatron", marks=thorough),
        pytest.param({"train.py": BOOSTER}, 4, 32, id="booster", marks=thorough),
        pytest.param({"config.py": GPC}, 8, 4, id="gpc", marks=thorough),
        pytest.param({"config.py": f"{GPC}clip_grad_norm = 1.0\n"}, 8, 4, id="gpc clipped", marks=thorough),
    ],
)
def test_a_rescaled_job_passes_against_the_original(smoke, files, world, to):
    original = native_of(read(files, world_size=world))
    edited = files | rescaled(files, to, world_size=world).texts
    verdict = smoke.verify(original, native_of(read(edited, world_size=to)))
    assert verdict.status == "passed", verdict.to_json()
    (unedited,) = smoke.verify_at_full_size([(original, native_of(read(files, world_size=to)))])
    assert unedited.status == "failed"
    assert "batch.global" in {difference.setting for difference in unedited.differences}
