"""The loss's own backward, which recent engines take too. SGD shows how the gradient is scaled."""

import deepspeed
import torch

torch.manual_seed(6)
model = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.Tanh(), torch.nn.Linear(16, 1))
config = {
    "train_micro_batch_size_per_gpu": 4,
    "gradient_accumulation_steps": 2,
    "gradient_clipping": 0,
    "zero_optimization": {"stage": 1},
    "zero_allow_untested_optimizer": True,
    "optimizer": {"type": "SGD", "params": {"lr": 0.05}},
}
engine, _, _, _ = deepspeed.initialize(model=model, config=config)
data = torch.Generator().manual_seed(engine.global_rank)
for _ in range(10):
    x = torch.randn(4, 8, generator=data)
    loss = (engine(x) - x[:, :1]).square().mean()
    loss.backward()
    engine.step()
