"""Runs in the frameworks' environment: prints the rate that each real scheduler gives at each step."""

import json
import sys

import colossalai.nn.lr_scheduler
import deepspeed.runtime.lr_schedules
import torch
import transformers

request = json.load(sys.stdin)
rates = {}
for code in request["schedulers"]:
    optimizer = torch.optim.AdamW([torch.nn.Parameter(torch.ones(1))], lr=request["lr"])
    modules = {"colossalai": colossalai, "deepspeed": deepspeed, "torch": torch, "transformers": transformers}
    scheduler = eval(code, {**modules, "optimizer": optimizer})
    rates[code] = []
    for _ in range(request["steps"]):
        rates[code].append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        scheduler.step()
print("\n" + json.dumps(rates))
