"""What loops rely on without knowing it. The flags choose the config and the habits."""

import argparse
import json

import deepspeed
import torch
from deepspeed.runtime.lr_schedules import WarmupLR
from deepspeed.utils import safe_get_full_grad
from torch import nn


class Net(nn.Module):
    def __init__(self, normed):
        super().__init__()
        self.text, self.picture = nn.Linear(8, 15, bias=False), nn.Linear(8, 15, bias=False)
        self.norm = nn.BatchNorm1d(15) if normed else nn.Identity()
        self.frozen = nn.Linear(15, 15).requires_grad_(False)
        self.head = nn.Linear(15, 1)

    def forward(self, x, with_picture=True):
        hidden = self.text(x) + self.picture(x.flip(1)) if with_picture else self.text(x)
        return self.head(self.frozen(self.norm(hidden).tanh()))


def build(args):
    net = Net("batch-norm" in args.habits)
    if "hooks" in args.habits:
        net.picture.weight.register_hook(lambda gradient: seen.append(gradient.sum().item()))
        net.head.weight.register_post_accumulate_grad_hook(lambda _: seen.append(1))
    config = {
        "train_micro_batch_size_per_gpu": 4,
        "gradient_accumulation_steps": 2,
        "gradient_clipping": 0.7,
        "optimizer": {"type": "AdamW", "params": {"lr": 0.02, "weight_decay": 0.1, "torch_adam": True}},
        "scheduler": {"type": "WarmupLR", "params": {"warmup_num_steps": 4, "warmup_min_lr": 0.01}},
        "zero_optimization": {"stage": args.stage},
        **json.loads(args.more),
    }
    kind = WarmupLR if "chosen-schedule" in args.habits else torch.optim.lr_scheduler.StepLR
    own = {"warmup_max_lr": 0.05, "warmup_num_steps": 5}
    schedule = (lambda optimizer: kind(optimizer, **own)) if "chosen-schedule" in args.habits else None
    return deepspeed.initialize(args, net, None, net.parameters(), lr_scheduler=schedule, config=config)[:2]


def train(engine, optimizer, critic, habits):
    data = torch.Generator().manual_seed(args.local_rank)
    dtype = next(engine.parameters()).dtype
    if "reads" in habits:
        named = (engine.optimizer_name(), engine.scheduler_name()) == ("adamw", "WarmupLR")
        seen.extend([named, engine.optimizer_params()["lr"], engine.scheduler_params()["warmup_min_lr"]])
        seen.extend(each is None for each in (engine.client_optimizer, engine.client_lr_scheduler))
    for step in range(12):
        x = torch.randn(4, 8, generator=data).to(dtype)
        skips = ("unused" in habits and step % 6 > 1) or ("unused-on-one-rank" in habits and args.local_rank)
        if "zero-grad" in habits:
            optimizer.zero_grad()
        guess = engine(x, with_picture=not skips)
        loss = (guess.float() - x.float().sum(1, keepdim=True)).square().mean()
        if critic:
            critic.zero_grad()
            critic.backward(critic(x + guess.detach()).square().mean())
            critic.step()
            loss = loss + critic(x + guess).mean()
        engine.backward(loss)
        if "two-backwards" in habits:
            engine.backward(engine(-x).float().square().mean())
        if "own-clipping" in habits:
            nn.utils.clip_grad_norm_(engine.parameters(), 0.1)
        if "reads" in habits and engine.is_gradient_accumulation_boundary():
            seen.append(safe_get_full_grad(engine.head.weight).sum().item())
        if "norms" in habits and engine.is_gradient_accumulation_boundary():
            seen.extend([float(optimizer.scaled_global_norm() / optimizer.cur_scale), *engine.get_mom()[0]])
        engine.step()
        if "reads" in habits and engine.was_step_applied():
            seen.append(float(engine.get_global_grad_norm()))
        if "clamps" in habits:
            engine.module.head.weight.data.clamp_(-0.2, 0.2)
        if "reloads" in habits and step == 3:
            engine.save_checkpoint("saved", client_state={"step": step})
        if "reloads" in habits and step == 7:
            seen.append(engine.load_checkpoint("saved")[1]["step"])
        seen.extend([engine.global_steps, engine.global_samples, engine.skipped_steps, *engine.get_lr()])


parser = argparse.ArgumentParser()
parser.add_argument("--local_rank", type=int, default=-1)
parser.add_argument("--stage", type=int)
parser.add_argument("--more", default="{}")
parser.add_argument("--habits", nargs="*", default=[])
args = parser.parse_args()
torch.manual_seed(args.local_rank)
seen = []
train(*build(args), build(args)[0] if "critic" in args.habits else None, args.habits)
with open(f"seen{args.local_rank}.json", "w") as stream:
    json.dump(seen, stream)
