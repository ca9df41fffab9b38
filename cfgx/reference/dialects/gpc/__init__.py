"""gpc.config in the reference."""

from __future__ import annotations

from typing import TYPE_CHECKING

from cfgx.reference.dialects import DialectReference
from cfgx.reference.dialects.gpc import probes
from cfgx.reference.examples import OfferedExample
from cfgx.reference.schema_building.tables import KeySchemas
from cfgx.reference.schema_building.values import Json

if TYPE_CHECKING:
    from cfgx.reference.markdown import Page

_LEGACY_ENGINE = {
    "config.py": """\
from colossalai.amp import AMP_TYPE

BATCH_SIZE = 32
NUM_EPOCHS = 10
gradient_accumulation = 4
clip_grad_norm = 1.0
fp16 = dict(mode=AMP_TYPE.TORCH)
""",
    "train.py": """\
import colossalai
import torch
from colossalai.core import global_context as gpc
from colossalai.utils import get_dataloader
from my_job import build_model, load_dataset

colossalai.launch_from_torch(config="config.py")
model = build_model()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
loader = get_dataloader(load_dataset(), batch_size=gpc.config.BATCH_SIZE, shuffle=True)
engine, loader, _, _ = colossalai.initialize(model, optimizer, torch.nn.CrossEntropyLoss(), loader)

for epoch in range(gpc.config.NUM_EPOCHS):
    engine.train()
    for inputs, labels in loader:
        engine.zero_grad()
        engine.backward(engine.criterion(engine(inputs.cuda()), labels.cuda()))
        engine.step()
""",
}


def _page() -> Page:
    from cfgx.reference.dialects.gpc.page import page

    return page()


def _json_schema(release: str | None) -> Json:
    # The mode is a member of an enum, which JSON has no one way to write.
    keys = KeySchemas(release, number_as_text=None, any_value=("fp16.mode",))
    return keys.table("colossalai-gpc", "A gpc.config, written as JSON.")


REFERENCE = DialectReference(
    probes=probes.PROBES,
    sweep=probes.sweep,
    plainest=probes.PLAINEST,
    batch_formula="`BATCH_SIZE` x data x `gradient_accumulation`; a pipeline cuts `BATCH_SIZE` into "
    "`NUM_MICRO_BATCHES`",
    title="gpc.config",
    keeps_table_order=True,
    single_page=_page,
    holders=(r"gpc\.config\.",),
    qualifiers={
        "batch.micro": {"BATCH_SIZE": "a pipeline cuts it into `NUM_MICRO_BATCHES` parts"},
        "batch.accumulation": {"NUM_MICRO_BATCHES": "with a pipeline; it divides `BATCH_SIZE`"},
        "sharding.stage": {"zero": "stage 3, and 16-bit weights with it"},
    },
    json_schema=_json_schema,
    example=OfferedExample("gpc.config to Booster", "colossalai-gpc", "colossalai", world_size=8),
    codemod_example=lambda target: _LEGACY_ENGINE,
)
