"""Two engines in bf16, of which one only infers, and a model that recomputes its activations."""

import deepspeed
import torch
from deepspeed.accelerator import get_accelerator


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.middle, self.last = (torch.nn.Linear(8, 8) for _ in range(3))

    def forward(self, x):
        return self.last(deepspeed.checkpointing.checkpoint(self.middle, self.first(x).tanh()))


def build(model):
    config = {"train_micro_batch_size_per_gpu": 8, "bf16": {"enabled": True}}
    return deepspeed.initialize(model=model, config=config)[0]


def main():
    torch.manual_seed(5)
    student, teacher = Net(), build(Net())
    config = {
        "train_micro_batch_size_per_gpu": 8,
        "bf16": {"enabled": True},
        "zero_optimization": {"stage": 2},
        "optimizer": {"type": "AdamW", "params": {"lr": 0.02, "betas": [0.8, 0.9]}},
    }
    student, optimizer, _, _ = deepspeed.initialize(model=student, config=config)
    data = torch.Generator().manual_seed(deepspeed.comm.get_rank())
    for _ in range(8):
        x = torch.randn(8, 8, generator=data).to(get_accelerator().current_device_name(), torch.bfloat16)
        with torch.no_grad():
            target = 8 * teacher(x)
        optimizer.zero_grad()
        student.backward((student(x) - target).float().square().mean())
        student.step()


main()
