"""ZeRO-3 in fp16, with a step that overflows and must not move the schedule."""

import argparse

import deepspeed
import torch

parser = deepspeed.add_config_arguments(argparse.ArgumentParser())
parser.add_argument("--local_rank", type=int, default=0)
args = parser.parse_args()

torch.manual_seed(4)
model = torch.nn.Sequential(torch.nn.Linear(8, 32), torch.nn.Tanh(), torch.nn.Linear(32, 8))
optimizer = torch.optim.AdamW(model.parameters(), 0.02, (0.8, 0.95))
scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 2, 0.7)
engine, optimizer, _, scheduler = deepspeed.initialize(args, model, optimizer, lr_scheduler=scheduler)

data = torch.Generator().manual_seed(args.local_rank)
for index in range(16):
    x = torch.randn(4, 8, generator=data).to(engine.device, torch.half)
    output = engine(x)
    if index == 5:
        output.register_hook(lambda gradient: gradient * float("inf"))
    engine.backward((output.float() - 4 * x).square().mean())
    engine.step()
