"""On the real frameworks, a rescaled job trains as the original does, and an unedited one does not."""

import pytest

from cfgx.api.verifying import native_of
from tests.jobs import read
from tests.rescaling.jobs import BOOSTER, ZERO, megatron, rescaled

pytestmark = pytest.mark.frameworks
thorough = pytest.mark.thorough

FLAGS = "--micro-batch-size 2 --hidden-dropout 0 --attention-dropout 0"
LEGACY = {
    "train.py": """\
import colossalai.legacy
import torch
from colossalai.legacy.core import global_context as gpc

colossalai.legacy.launch_from_torch(config="config.py")
model = build()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
loader = torch.utils.data.DataLoader(data, batch_size=gpc.config.BATCH_SIZE)
engine, loader, _, _ = colossalai.legacy.initialize(model, optimizer, criterion, loader)
for epoch in range(gpc.config.NUM_EPOCHS):
    for batch in loader:
        engine.zero_grad()
        engine.backward(engine(batch))
        engine.step()
""",
    "config.py": "BATCH_SIZE = 8\nNUM_EPOCHS = 3\nclip_grad_norm = 1e30\n",
}


@pytest.mark.parametrize(
    ("files", "world", "to"),
    [
        pytest.param({"ds.json": ZERO}, 8, 2, id="deepspeed"),
        pytest.param(megatron(FLAGS), 8, 4, id="megatron", marks=thorough),
        pytest.param({"train.py": BOOSTER}, 4, 32, id="booster", marks=thorough),
        pytest.param(LEGACY, 8, 4, id="gpc", marks=thorough),
    ],
)
def test_a_rescaled_job_passes_against_the_original(smoke, files, world, to):
    original = native_of(read(files, world_size=world))
    edited = files | rescaled(files, to, world_size=world).texts
    verdict = smoke.verify(original, native_of(read(edited, world_size=to)))
    assert verdict.status == "passed", (verdict.gaps, verdict.faults, verdict.differences)
    (unedited,) = smoke.verify_at_full_size([(original, native_of(read(files, world_size=to)))])
    assert unedited.status == "failed"
    assert "batch.global" in {difference.setting for difference in unedited.differences}
