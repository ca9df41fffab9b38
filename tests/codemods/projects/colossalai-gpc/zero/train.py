import urllib.parse

import colossalai.legacy
import torch
from colossalai.legacy.core import global_context as gpc
from colossalai.legacy.zero.init_ctx import ZeroInitContext
from colossalai.nn.optimizer import HybridAdam
from colossalai.utils import get_current_device

# The legacy launch puts the host in brackets, which newer Pythons refuse for IPv4.
urllib.parse._check_bracketed_host = lambda host: None


class Layer(torch.nn.Module):
    def __init__(self, seed):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.randn(8, 8, generator=torch.Generator().manual_seed(seed)) / 4)

    def forward(self, inputs):
        return torch.tanh(inputs @ self.weight)


colossalai.legacy.launch_from_torch(config="./config.py")
strategy = gpc.config.zero.model_config.shard_strategy
with ZeroInitContext(target_device=get_current_device(), shard_strategy=strategy, shard_param=True):
    model = torch.nn.Sequential(Layer(1), Layer(2))
optimizer = HybridAdam(model.parameters(), lr=0.02)
engine, _, _, _ = colossalai.legacy.initialize(model, optimizer)
generator = torch.Generator().manual_seed(gpc.get_global_rank())
for _ in range(gpc.config.STEPS):
    engine.zero_grad()
    engine.backward(engine(torch.randn(8, 8, generator=generator)).float().square().mean())
    engine.step()
