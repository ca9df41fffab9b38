import argparse

import colossalai
import torch
from colossalai.nn.optimizer import HybridAdam
from colossalai.utils import get_current_device
from colossalai.zero import zero_model_wrapper, zero_optim_wrapper

parser = argparse.ArgumentParser()
parser.add_argument("--stage", type=int)
args = parser.parse_args()

colossalai.launch_from_torch(config={}, seed=5)
model = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.Tanh(), torch.nn.Linear(16, 2)).half()
optimizer = HybridAdam(model.parameters(), lr=0.02)
placement = {"device": get_current_device(), "placement_policy": "cpu", "search_range_mb": 1}
model = zero_model_wrapper(model, args.stage, placement)
optimizer = zero_optim_wrapper(model, optimizer, initial_scale=32)
generator = torch.Generator().manual_seed(torch.distributed.get_rank())
for _ in range(6):
    optimizer.zero_grad()
    optimizer.backward(model(torch.randn(8, 8, generator=generator).half()).float().square().mean())
    optimizer.step()
