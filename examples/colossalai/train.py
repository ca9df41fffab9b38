import argparse

import colossalai
from colossalai.booster import Booster
from colossalai.booster.plugin import GeminiPlugin, LowLevelZeroPlugin
from colossalai.nn.lr_scheduler import CosineAnnealingWarmupLR
from colossalai.nn.optimizer import HybridAdam
from my_data import load_dataset
from transformers import AutoModelForCausalLM


def parse_args():
    parser = argparse.ArgumentParser()
    parser.add_argument("--plugin", choices=["gemini", "zero2"], default="gemini")
    parser.add_argument("--batch-size", type=int, default=1)
    parser.add_argument("--accumulation", type=int, default=1)
    parser.add_argument("--lr", type=float, default=3e-4)
    parser.add_argument("--steps", type=int, default=1000)
    return parser.parse_args()


def main():
    args = parse_args()
    colossalai.launch_from_torch(seed=42)
    if args.plugin == "gemini":
        plugin = GeminiPlugin(precision="bf16", max_norm=1.0, enable_gradient_accumulation=True)
    else:
        plugin = LowLevelZeroPlugin(stage=2, precision="bf16", max_norm=1.0)
    booster = Booster(plugin=plugin)

    model = AutoModelForCausalLM.from_pretrained("models/base")
    model.gradient_checkpointing_enable()
    optimizer = HybridAdam(model.parameters(), lr=args.lr, betas=(0.9, 0.95), weight_decay=0.1)
    scheduler = CosineAnnealingWarmupLR(optimizer, args.steps, warmup_steps=500, eta_min=0.1 * args.lr)
    loader = plugin.prepare_dataloader(load_dataset(), batch_size=args.batch_size, shuffle=True)
    model, optimizer, _, loader, scheduler = booster.boost(model, optimizer, None, loader, scheduler)

    batches = iter(loader)
    for _ in range(args.steps):
        for _ in range(args.accumulation):
            batch = {name: tensor.cuda() for name, tensor in next(batches).items()}
            booster.backward(model(**batch).loss / args.accumulation, optimizer)
        optimizer.step()
        scheduler.step()
        optimizer.zero_grad()


if __name__ == "__main__":
    main()
