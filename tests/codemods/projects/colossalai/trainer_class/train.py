"""The loop is a method in another file, counts by itself, and goes back to a checkpoint."""

import sys

import colossalai
import torch
from colossalai.booster import Booster
from colossalai.booster.plugin import GeminiPlugin, LowLevelZeroPlugin
from colossalai.nn.optimizer import HybridAdam
from trainer import Trainer


def build():
    return torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.Tanh(), torch.nn.Linear(16, 2))


def main():
    colossalai.launch_from_torch()
    if sys.argv[1] == "gemini":
        plugin = GeminiPlugin(
            precision="bf16", enable_gradient_accumulation=True, min_chunk_size_m=0, search_range_m=0
        )
    else:
        plugin = LowLevelZeroPlugin(stage=2, precision="fp32", max_norm=0.5)
    booster = Booster(plugin=plugin)
    data = torch.utils.data.TensorDataset(torch.randn(24, 8))
    model, teacher = build(), build()
    optimizer = HybridAdam(model.parameters(), lr=0.02, weight_decay=0.1, adamw_mode=False)
    model, optimizer, *_ = booster.boost(model, optimizer)
    teacher, *_ = booster.boost(teacher)
    trainer = Trainer(booster, model, optimizer, teacher)
    loader = plugin.prepare_dataloader(data, batch_size=2)
    trainer.run(loader)
    trainer.save()
    trainer.run(loader)
    trainer.restore()
    trainer.run(loader)
    trainer.save()


main()
