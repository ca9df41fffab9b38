"""What loops rely on without saying so. The arguments are a plugin and any number of habits."""

import copy
import json
import sys
from contextlib import nullcontext
from pathlib import Path

import colossalai
import torch
from colossalai.booster import Booster
from colossalai.booster.plugin import GeminiPlugin, LowLevelZeroPlugin, TorchDDPPlugin
from colossalai.cluster import DistCoordinator, ProcessGroupMesh
from colossalai.nn.optimizer import HybridAdam

kind, *habits = sys.argv[1:]
colossalai.launch_from_torch(seed=3)
rank = torch.distributed.get_rank(ProcessGroupMesh(1, DistCoordinator().world_size).get_group_along_axis(1))


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.rare, self.head = (torch.nn.Linear(8, 8) for _ in range(3))
        self.never = torch.nn.Linear(8, 8) if "never" in habits else None
        self.register_buffer("centre", torch.zeros(8))

    def forward(self, inputs, takes_rare=True):
        hidden = self.body(inputs - self.centre).tanh()
        self.centre.lerp_(inputs.mean(0).to(self.centre), 0.5)
        return self.head(self.rare(hidden) if takes_rare else hidden)


def make_plugin():
    if kind == "ddp":
        return TorchDDPPlugin(find_unused_parameters="unused" in habits)
    if kind == "gemini":
        return GeminiPlugin(precision="bf16", min_chunk_size_m=0.001, search_range_m=0)
    return LowLevelZeroPlugin(int(kind[-1]), "fp32", cpu_offload="offload" in habits, max_norm=2.0)


def set_up():
    net = Net().bfloat16().float()  # the same first weights, however a framework rounds them
    groups = [{"params": list(net.parameters())[:3]}, {"params": list(net.parameters())[3:], "lr": 0.03}]
    groups += [{"params": []}] * (kind == "ddp")
    adam = HybridAdam if kind == "gemini" or "offload" in habits else torch.optim.AdamW
    optimizer = adam(groups, lr=0.02, eps=1e-2, weight_decay=0.1)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 0.9**step)
    model, optimizer, _, _, schedule = booster.boost(net, optimizer, lr_scheduler=schedule)
    return model, optimizer, schedule


def backward(model, optimizer, step, part):
    inputs = torch.randn(4, 8, generator=torch.Generator().manual_seed(100 * step + 10 * part + rank))
    takes_rare = "unused" not in habits or (step + rank * (kind == "ddp")) % 3 == 2
    with torch.autocast("cpu", torch.bfloat16) if "autocast" in habits else nullcontext():
        loss = (model(inputs, takes_rare).float() - inputs.flip(1)).square().mean()
    loss.backward() if "bare" in habits else booster.backward(loss, optimizer)
    seen["losses"].append(loss.item())


def train(model, optimizer, schedule, steps):
    for step in steps:
        if "discard" in habits and step % 2:
            backward(model, optimizer, step, 2)
            optimizer.zero_grad()
        if "twice" in habits:
            with booster.no_sync(model, optimizer) if "no_sync" in habits else nullcontext():
                backward(model, optimizer, step, 1)
        backward(model, optimizer, step, 0)
        seen["norms"].append(float(torch.nn.utils.clip_grad_norm_(model.parameters(), 0.3)))
        optimizer.step()
        schedule.step()
        if "masters" in habits:
            shares = optimizer.get_working_to_master_map()
            seen["norms"] += [float(shares[id(each)].sum()) for each in model.parameters()]
        if "keep" not in habits or step % 2:
            optimizer.zero_grad()


booster, seen = Booster(plugin=make_plugin()), {"losses": [], "norms": []}
model, optimizer, schedule = set_up()
train(model, optimizer, schedule, range(4))
if "resume" in habits:
    booster.save_model(set_up()[0] if "other-weights" in habits else model, "model", shard=True)
    booster.save_optimizer(optimizer, "optimizer", shard=True)
    booster.save_lr_scheduler(schedule, "schedule.pt")
    torch.distributed.barrier()
    model, optimizer, schedule = set_up()
    booster.load_model(model, "model")
    booster.load_optimizer(optimizer, "optimizer")
    booster.load_lr_scheduler(schedule, "schedule.pt")
if "state" in habits:
    optimizer.load_state_dict(copy.deepcopy(optimizer.state_dict()))
train(model, optimizer, schedule, range(4, 9))
weights = model.state_dict()
if rank == 0:
    seen["weights"] = {name: each.float().flatten().tolist() for name, each in weights.items()}
    Path("seen.json").write_text(json.dumps(seen))
