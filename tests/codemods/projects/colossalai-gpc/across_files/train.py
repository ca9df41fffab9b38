import urllib.parse

import torch
from colossalai.legacy import initialize, launch_from_torch
from loop import Loop

# The legacy launch puts the host in brackets, which newer Pythons refuse for IPv4.
urllib.parse._check_bracketed_host = lambda host: None

CONFIG = {"STEPS": 6, "clip_grad_norm": 0.3, "parallel": {"pipeline": 1}}


def build():
    model = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.GELU(), torch.nn.Linear(16, 2))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.3, weight_decay=0.01)
    engine, *_ = initialize(model=model, optimizer=optimizer, criterion=torch.nn.MSELoss())
    return engine, torch.optim.lr_scheduler.StepLR(optimizer, 2, 0.5)


launch_from_torch(CONFIG)
engine, scheduler = build()
Loop(engine, scheduler).run()
