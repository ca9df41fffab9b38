"""A plugin chosen at run time, a loop in another function, and checkpoints."""

import argparse

import colossalai
import torch
from colossalai.accelerator import get_accelerator
from colossalai.booster import Booster
from colossalai.booster.plugin import GeminiPlugin, HybridParallelPlugin, LowLevelZeroPlugin, TorchDDPPlugin
from colossalai.cluster import DistCoordinator
from colossalai.logging import get_dist_logger
from colossalai.nn.lr_scheduler import CosineAnnealingWarmupLR
from colossalai.nn.optimizer import HybridAdam


def train_epoch(model, optimizer, scheduler, loader, booster: Booster, coordinator: DistCoordinator):
    has_pipeline = isinstance(booster.plugin, HybridParallelPlugin) and booster.plugin.pp_size > 1
    for inputs, targets in loader:
        if has_pipeline:
            loss = booster.execute_pipeline(iter([inputs]), model, None, optimizer)["loss"]
        else:
            outputs = model(inputs.to(get_accelerator().get_current_device()))
            loss = torch.nn.functional.mse_loss(outputs.float(), targets.to(outputs.device))
            booster.backward(loss, optimizer)
        optimizer.step()
        scheduler.step()
        optimizer.zero_grad()
        coordinator.print_on_master(f"loss {loss.item():.3f}")


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--plugin", default="ddp")
    parser.add_argument("--precision", default="fp32")
    parser.add_argument("--offload", action="store_true")
    parser.add_argument("--clip", type=float, default=0.5)
    args = parser.parse_args()

    colossalai.launch_from_torch()
    coordinator = DistCoordinator()
    if args.plugin == "ddp":
        plugin = TorchDDPPlugin()
    elif args.plugin == "gemini":
        plugin = GeminiPlugin(
            precision=args.precision, initial_scale=2**5, min_chunk_size_m=0.001, search_range_m=0
        )
    else:
        plugin = LowLevelZeroPlugin(
            stage=2,
            precision=args.precision,
            initial_scale=2**5,
            cpu_offload=args.offload,
            max_norm=args.clip,
        )
    booster = Booster(plugin=plugin)

    data = torch.utils.data.TensorDataset(torch.randn(32, 16), 3 * torch.randn(32, 4))
    loader = plugin.prepare_dataloader(data, batch_size=4, shuffle=True, drop_last=True)
    model = torch.nn.Sequential(torch.nn.Linear(16, 32), torch.nn.Tanh(), torch.nn.Linear(32, 4))
    groups = [
        {"params": [p for p in model.parameters() if p.ndim > 1], "weight_decay": 0.1},
        {"params": [p for p in model.parameters() if p.ndim == 1]},
    ]
    optimizer = HybridAdam(groups, lr=0.01 * coordinator.world_size)
    scheduler = CosineAnnealingWarmupLR(optimizer, total_steps=8, warmup_steps=2)
    model, optimizer, _, loader, scheduler = booster.boost(
        model, optimizer, dataloader=loader, lr_scheduler=scheduler
    )

    for epoch in range(2):
        loader.sampler.set_epoch(epoch)
        train_epoch(model, optimizer, scheduler, loader, booster, coordinator)
    booster.save_model(model, "model.pt")
    get_dist_logger().info("done", ranks=[0])


if __name__ == "__main__":
    main()
