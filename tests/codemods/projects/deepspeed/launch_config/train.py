"""The config comes from the launch line, and the loop is in another file."""

import argparse

import deepspeed
import torch
from training.loop import fit


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.width = 8
        self.layers = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.Tanh(), torch.nn.Linear(16, 1))

    def forward(self, x):
        return self.layers(x)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--local_rank", type=int, default=-1)
    args = deepspeed.add_config_arguments(parser).parse_args()
    torch.manual_seed(1)
    net = Net()
    groups = [
        {"params": [p for p in net.parameters() if p.ndim > 1]},
        {"params": [p for p in net.parameters() if p.ndim == 1], "weight_decay": 0.0},
    ]
    engine, *_ = deepspeed.initialize(args=args, model=net, model_parameters=groups)
    fit(engine, steps=6)


if __name__ == "__main__":
    main()
