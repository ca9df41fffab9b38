"""Accumulation over epochs that do not divide by it, with no_sync and the loop's own clipping."""

import argparse
from contextlib import nullcontext

import colossalai
import torch
from colossalai.booster import Booster
from colossalai.booster.plugin import TorchDDPPlugin
from colossalai.nn.lr_scheduler import LinearWarmupLR

parser = argparse.ArgumentParser()
parser.add_argument("--accumulation", type=int, default=1)
args = parser.parse_args()

colossalai.launch_from_torch(seed=7)
plugin = TorchDDPPlugin()
booster = Booster(plugin=plugin)
data = torch.utils.data.TensorDataset(torch.randn(20, 8), 3 * torch.randn(20, 2))
loader = plugin.prepare_dataloader(data, batch_size=2)
model = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.Tanh(), torch.nn.Linear(16, 2))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
scheduler = LinearWarmupLR(optimizer, total_steps=8, warmup_steps=2)
model, optimizer, criterion, _, scheduler = booster.boost(
    model, optimizer, torch.nn.MSELoss(), lr_scheduler=scheduler
)

for epoch in range(3):
    total = 0.0
    for step, (inputs, targets) in enumerate(loader):
        updates = (step + 1) % args.accumulation == 0
        with nullcontext() if updates else booster.no_sync(model, optimizer):
            loss = criterion(model(inputs), targets) / args.accumulation
            booster.backward(loss, optimizer)
        total += loss.item()
        if updates:
            torch.nn.utils.clip_grad_norm_(model.parameters(), 0.8)
            optimizer.step()
            scheduler.step()
            optimizer.zero_grad()
    print(epoch, total)
