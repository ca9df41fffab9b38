"""Runs before.py and after.py, each a list of constructions, and writes what every one of them computes."""

import json
import runpy

import torch


def trace(build):
    torch.manual_seed(0)
    weights = [torch.nn.Parameter(torch.randn(16)) for _ in range(2)]
    built = build([{"params": weights[:1]}, {"params": weights[1:], "lr": 0.03}])
    optimizer = getattr(built, "optimizer", built)
    rates = []
    for _ in range(12):
        rates += [group["lr"] for group in optimizer.param_groups]
        for each in weights:
            each.grad = each.detach().sin() * 0.01
        optimizer.step()
        if built is not optimizer:
            built.step()
    return rates + torch.cat(weights).tolist()


traces = {
    side: [trace(build) for build in runpy.run_path(f"{side}.py")["BUILDS"]] for side in ("before", "after")
}
with open("traces.json", "w") as stream:
    json.dump(traces, stream)
