"""Runs in the frameworks' interpreter: written jobs on two ranks, with what the smoke run leaves out.

That is a head that shares the embedding, a batch ramp and overflows. For each FOLDER argument it trains
FOLDER/train_setup.py and a plain loop beside it, and leaves what each rank saw in FOLDER/RANK.json.
"""

import copy
import json
import os
import signal
import sys
from functools import partial
from pathlib import Path

import torch
import torch.distributed as dist

from cfgx.runtime.drivers import generated, ranks, tiny
from cfgx.runtime.drivers.gpc.models import hand_to_zero
from cfgx.runtime.drivers.standins import colossalai_gpc as standins

STEPS = 6


def plain_losses(config, model, data):
    optimizer = torch.optim.SGD(model.parameters(), lr=config.LEARNING_RATE, momentum=config.MOMENTUM)
    for step, rows in enumerate(data):
        clock = sum(map(len, data[:step])) / 8  # under a ramp the schedule counts samples
        optimizer.param_groups[0]["lr"] = config.learning_rate(clock)
        loss = model(**tiny.batch(rows)).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), config.clip_grad_norm)
        optimizer.step()
        optimizer.zero_grad()
        yield loss.item()


def build_under_zero(model):
    hand_to_zero(model)
    return model


def train(folder, rank, port):
    signal.alarm(120)
    place = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": 2, "MASTER_PORT": port}
    os.environ.update({name: str(value) for name, value in place.items()})
    os.environ.update(MASTER_ADDR=ranks.LOOPBACK, TORCHELASTIC_USE_AGENT_STORE="True")
    module, config = (generated.load(str(folder / name)) for name in ("train_setup.py", "config.py"))
    model = tiny.model()
    model.lm_head.weight = model.model.embed_tokens.weight
    size = getattr(config, "global_batch", lambda step: 8)
    data = [list(range(size(step))) for step in range(STEPS)]
    seen = {"plain": list(plain_losses(config, copy.deepcopy(model), data)), "losses": [], "ticks": []}
    layers = tiny.sequential(model) if config.parallel["pipeline"] > 1 else model
    state = module.setup(partial(build_under_zero, model) if hasattr(config, "zero") else layers)
    for rows in data:
        own = (tiny.batch([row]) for row in rows[state.data_rank :: state.data_size])
        seen["losses"].append(module.train_step(state, own))
        seen["ticks"].append(state.scheduler.last_epoch)
        assert next(own, None) is None
    (folder / f"{rank}.json").write_text(json.dumps(seen))
    dist.barrier()


def main():
    standins.install()
    tiny.model()
    for folder in map(Path, sys.argv[1:]):
        with ranks.rendezvous(ranks.LOOPBACK, folder / "log") as port:
            for pid in [ranks.fork(partial(train, folder, rank, port), folder / "log") for rank in range(2)]:
                os.waitpid(pid, 0)


if __name__ == "__main__":
    main()
