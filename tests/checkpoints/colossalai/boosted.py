"""Runs in the frameworks' interpreter: real Boosters that save, and that go on from a conversion.

The one argument is a folder with `work.json`. Each start of the ranks is forked from this process.
"""

import json
import os
import signal
import sys
from functools import partial
from pathlib import Path

import torch
import torch.distributed as dist
import transformers
from colossalai.shardformer.policies.auto_policy import get_autopolicy

from cfgx.checkpoints.converting import convert_checkpoint
from cfgx.checkpoints.state import JobFacts
from cfgx.runtime.drivers import generated, ranks
from cfgx.runtime.drivers.standins import colossalai
from tests.checkpoints.colossalai import own_script
from tests.translator.colossalai.resuming import SAVED, STEPS, own_batches


def train(job, out, load=None):
    module = generated.load(str(job / "train_setup.py"))
    config = transformers.AutoConfig.from_pretrained(job / "model")
    state, seen = module.setup(module.build_model), []
    if load:
        load(module, state)
    for step in range(SAVED if load else 0, STEPS):
        rate = state.optimizer.param_groups[0]["lr"]
        loss = module.train_step(state, iter(own_batches(module, state, step, config)))
        seen.append([rate, loss, float(state.grad_norm)])
        if step + 1 == SAVED:
            module.save_state(state, out)
            (out / "progress.json").write_text(json.dumps({"version": 1, "step": SAVED}))
    (out / f"seen-{dist.get_rank()}.json").write_text(json.dumps(seen))


def by_hook(folder, module, state):
    module.load_converted(state, folder, json.loads((folder / "progress.json").read_text()))


def natively(folder, module, state):
    state.booster.load_model(state.model, str(folder / "model"))
    state.booster.load_optimizer(state.optimizer, str(folder / "optimizer"))
    state.booster.load_lr_scheduler(state.scheduler, str(folder / "scheduler.pt"))


def as_saved(folder, module, state):
    module.load_state(state, folder)


LOADS = {"hook": by_hook, "native": natively, "resume": as_saved}


def be_rank(work, rank, world, port):
    signal.alarm(120)
    place = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": world, "MASTER_PORT": port}
    os.environ.update({name: str(value) for name, value in place.items()})
    os.environ.update(MASTER_ADDR=ranks.LOOPBACK, TORCHELASTIC_USE_AGENT_STORE="True")
    colossalai.install()
    work()
    dist.barrier()


def start(work, world, out):
    with ranks.rendezvous(ranks.LOOPBACK, out / "log") as port:
        for pid in [ranks.fork(partial(be_rank, work, r, world, port), out / "log") for r in range(world)]:
            os.waitpid(pid, 0)


def main(root):
    work = json.loads((root / "work.json").read_text())
    for kind in ("gpt2", "llama"):  # imported once for all ranks
        with torch.device("meta"):
            config = transformers.AutoConfig.for_model(kind, num_hidden_layers=1)
            get_autopolicy(transformers.AutoModelForCausalLM.from_config(config))
    for name in work["scripts"]:
        (out := root / "scripts" / name).mkdir(parents=True)
        start(partial(own_script.run, name, out), own_script.CASES[name].world, out)
    for name, (source, target, how) in work["hops"].items():
        facts, saved = work["facts"], root / source / "saved"
        if not saved.exists():
            saved.mkdir()
            start(
                partial(train, root / source / "colossalai", saved),
                facts[source]["plan"]["parallel.world"],
                saved,
            )
        (out := root / "hops" / name).mkdir(parents=True)
        job = JobFacts(**facts[target])
        convert = partial(convert_checkpoint, saved, "colossalai", out / "checkpoint", None, job)
        os.waitpid(ranks.fork(convert, out / "log"), 0)
        load = partial(LOADS[how], saved if how == "resume" else out / "checkpoint")
        start(partial(train, root / target / "colossalai", out, load), job.plan["parallel.world"], out)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
