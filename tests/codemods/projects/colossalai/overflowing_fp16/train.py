"""One long loop that accumulates in fp16. The first updates overflow, and the schedule moves on."""

import sys

import colossalai
import torch
from colossalai.booster import Booster
from colossalai.booster.plugin import LowLevelZeroPlugin, TorchDDPPlugin
from colossalai.nn.optimizer import HybridAdam

ACCUMULATION = 2

colossalai.launch_from_torch()
options = {}
if sys.argv[1] == "autocast":
    plugin = TorchDDPPlugin()
    options["mixed_precision"] = "fp16"
else:
    plugin = LowLevelZeroPlugin(stage=2, initial_scale=2**18)
booster = Booster(plugin=plugin, **options)
data = torch.utils.data.TensorDataset(torch.randn(96, 8), 3 * torch.randn(96, 2))
loader = plugin.prepare_dataloader(data, 2)
model = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.Tanh(), torch.nn.Linear(16, 2))
optimizer = HybridAdam(model.parameters(), lr=0.01)
schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
model, optimizer, criterion, _, schedule = booster.boost(model, optimizer, torch.nn.MSELoss(), None, schedule)

for index, (inputs, targets) in enumerate(loader):
    loss = criterion(model(inputs).float(), targets)
    loss = loss / ACCUMULATION
    booster.backward(loss, optimizer)
    if (index + 1) % ACCUMULATION == 0:
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
