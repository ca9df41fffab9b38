"""A trainer class that holds the engine, and goes back to a checkpoint on the way."""

import deepspeed
import deepspeed.comm as dist
import torch
from deepspeed.runtime.lr_schedules import WarmupCosineLR


class Trainer:
    def __init__(self, model):
        optimizer = torch.optim.AdamW(model.parameters(), lr=0.03)
        self.engine, self.optimizer, _, _ = deepspeed.initialize(
            model=model,
            optimizer=optimizer,
            lr_scheduler=lambda inner: WarmupCosineLR(inner, 10, warmup_num_steps=3, warmup_min_ratio=0.1),
            config="ds_config.json",
        )

    def train(self, start, stop):
        for index in range(start, stop):
            data = torch.Generator().manual_seed(10 * index + dist.get_rank())
            x = torch.randn(4, 8, generator=data)
            loss = (self.engine(x) - 3 * x[:, :1]).square().mean()
            self.engine.backward(loss)
            self.engine.step()


torch.manual_seed(3)
trainer = Trainer(torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.Tanh(), torch.nn.Linear(16, 1)))
assert trainer.engine.load_checkpoint("saved") == (None, None)
trainer.train(0, 6)
trainer.engine.save_checkpoint("saved", client_state={"index": 6})
trainer.train(6, 10)
_, state = trainer.engine.load_checkpoint("saved")
trainer.train(state["index"], 14)
