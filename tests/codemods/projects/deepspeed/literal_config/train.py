"""One file: the config is a dict, the engine builds the loader, and the model's name is rebound."""

import argparse
import os

import deepspeed
import torch
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, default=0.02)
parser.add_argument("--local_rank", type=int, default=-1)
args = parser.parse_args()

torch.manual_seed(0)
inputs = torch.randn(36, 8)
dataset = torch.utils.data.TensorDataset(inputs, 5 * inputs.sum(1, keepdim=True).sin())
torch.manual_seed(int(os.environ["RANK"]))  # only the engine's broadcast makes the ranks agree
model = nn.Sequential(nn.Linear(8, 16, bias=False), nn.BatchNorm1d(16), nn.Dropout(0.2), nn.Linear(16, 1))
config = {
    "train_batch_size": 12,
    "train_micro_batch_size_per_gpu": 3,
    "optimizer": {"type": "Adam", "params": {"lr": args.lr, "weight_decay": 0.1}},
    "scheduler": {
        "type": "WarmupDecayLR",
        "params": {"warmup_max_lr": args.lr, "warmup_num_steps": 3, "total_num_steps": 9},
    },
    "zero_optimization": {"stage": 2},
}
model, _, loader, _ = deepspeed.initialize(
    model=model, model_parameters=model.parameters(), training_data=dataset, config=config
)

for _epoch in range(3):
    for x, y in loader:
        loss = nn.functional.mse_loss(model(x.to(model.device)), y.to(model.device))
        model.backward(loss)
        model.step()
