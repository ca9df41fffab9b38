"""The job that each codemod's page is made from."""

from __future__ import annotations

from cfgx.reference.examples import example_texts

_STORIES = {
    "deepspeed->deepspeed": "stories/2-offload-optimizer",
    "colossalai->colossalai": "stories/3-scheduler-save",
    "paddle->paddle": "stories/5-paddle-gradient-merge",
}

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

_ENTRY_POINT = """\
from megatron.training import pretrain
from my_job import datasets, forward_step, model_provider, model_type

if __name__ == "__main__":
    pretrain(datasets, model_provider, model_type, forward_step)
"""

_MEGATRON_DEEPSPEED = {
    "run.sh": """\
deepspeed --num_gpus 8 pretrain_gpt.py \\
  --num-layers 24 --hidden-size 1024 --num-attention-heads 16 \\
  --seq-length 1024 --max-position-embeddings 1024 \\
  --micro-batch-size 8 --global-batch-size 64 --train-iters 5000 --lr 1.5e-4 --fp16 \\
  --deepspeed --deepspeed_config ds_config.json --zero-stage 2
""",
    "ds_config.json": """\
{
  "train_batch_size": 64,
  "train_micro_batch_size_per_gpu": 8,
  "gradient_clipping": 1.0,
  "fp16": {"enabled": true},
  "zero_optimization": {"stage": 2, "offload_optimizer": {"device": "cpu"}}
}
""",
}


def example_for(direction: str) -> dict[str, str]:
    source = direction.partition("->")[0]
    if direction == "megatron->megatron":
        return _MEGATRON_DEEPSPEED
    if source == "colossalai-gpc":
        return _LEGACY_ENGINE
    texts = example_texts(_STORIES.get(direction, source))
    return texts | {"pretrain_gpt.py": _ENTRY_POINT} if source == "megatron" else texts
