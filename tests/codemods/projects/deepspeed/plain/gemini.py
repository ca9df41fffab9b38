import deepspeed
import torch
from torch import nn

config = {
    "train_micro_batch_size_per_gpu": 4,
    "gradient_accumulation_steps": 2,
    "gradient_clipping": 0.5,
    "optimizer": {"type": "AdamW", "params": {"lr": 0.02, "torch_adam": True}},
    "scheduler": {"type": "WarmupLR", "params": {"warmup_num_steps": 3}},
    "zero_optimization": {"stage": 3, "offload_optimizer": {"device": "cpu"}},
    "bf16": {"enabled": True},
}
deepspeed.init_distributed()
torch.manual_seed(torch.distributed.get_rank())
net = nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 1))
engine, _, _, _ = deepspeed.initialize(model=net, config=config)
for x in torch.randn(12, 4, 8).bfloat16():
    loss = (engine(x).float() - x.sum(1, keepdim=True)).square().mean()
    engine.backward(loss)
    engine.step()
