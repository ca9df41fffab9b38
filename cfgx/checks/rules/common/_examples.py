"""The frame of the examples that several rules share."""

LAUNCH = """\
torchrun --nproc_per_node 8 pretrain_gpt.py \\
    --num-layers 24 --hidden-size 1024 --num-attention-heads 16 \\
    --seq-length 1024 --max-position-embeddings 1024 \\
    --train-iters 1000 --bf16 \\
    {}
"""
LOOP = """\
import deepspeed
import torch

optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max=1000)
config = {{"train_micro_batch_size_per_gpu": 4, "gradient_accumulation_steps": 4}}
engine, optimizer, _, _ = deepspeed.initialize(
    model=model, optimizer=optimizer, lr_scheduler=scheduler, config=config
)
for batch in loader:
    {}
"""
