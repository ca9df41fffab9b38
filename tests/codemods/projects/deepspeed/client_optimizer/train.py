"""The script's own optimizer and schedule, a config from a function, and a plain PyTorch path."""

import argparse

import deepspeed as ds
import torch
from parts import make_config, make_optimizer
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset
from transformers import get_linear_schedule_with_warmup

parser = argparse.ArgumentParser()
parser.add_argument("--local_rank", type=int, default=-1)
parser.add_argument("--stage", type=int, default=0)
parser.add_argument("--accumulation", type=int, default=2)
parser.add_argument("--offload", action="store_true")
parser.add_argument("--plain", action="store_true")


def main(args):
    torch.manual_seed(2)
    ds.init_distributed()
    x = torch.randn(40, 8)
    data = TensorDataset(x, 4 * x[:, :1] * x[:, 1:2])
    sampler = DistributedSampler(data) if args.local_rank != -1 else None
    loader = DataLoader(data, batch_size=4, sampler=sampler)
    model = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.GELU(), torch.nn.Linear(16, 1))
    optimizer = make_optimizer(model, args)
    schedule = get_linear_schedule_with_warmup(optimizer, 2, 8)
    if not args.plain:
        config = make_config(args.stage, args.offload)
        config["gradient_accumulation_steps"] = args.accumulation
        model, optimizer, _, schedule = ds.initialize(
            model=model, optimizer=optimizer, lr_scheduler=schedule, config_params=config
        )
    for _ in range(3):  # five batches an epoch, so that an update spans two epochs
        for inputs, target in loader:
            loss = torch.nn.functional.mse_loss(model(inputs), target)
            if args.plain:
                loss.backward()
                optimizer.step()
                schedule.step()
                optimizer.zero_grad()
            else:
                model.backward(loss)
                model.step()


main(parser.parse_args())
