"""Runs in the frameworks' interpreter: written modules on two ranks, with models that the smoke run lacks.

For each FOLDER argument it trains FOLDER/train_setup.py on the model FOLDER/model.txt names, and a plain
loop beside it, and leaves what each rank saw in FOLDER/RANK.json.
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
import transformers
from colossalai.shardformer.policies.auto_policy import get_autopolicy

from cfgx.runtime.drivers import generated, ranks
from cfgx.runtime.drivers.standins import colossalai as standins

STEPS = 6
SHAPE = {"vocab_size": 128, "hidden_size": 32, "num_hidden_layers": 4, "num_attention_heads": 4}
LLAMA = SHAPE | {"intermediate_size": 64, "num_key_value_heads": 2, "initializer_range": 0.2}
NO_DROPOUT = {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0}
MODELS = {
    "gpt2": lambda: transformers.GPT2Config(**SHAPE, **NO_DROPOUT, initializer_range=0.2),
    "gpt2-dropout": lambda: transformers.GPT2Config(**SHAPE, initializer_range=0.2),
    "llama": lambda: transformers.LlamaConfig(**LLAMA),
    "qwen2": lambda: transformers.Qwen2Config(**LLAMA),
    "mixtral": lambda: transformers.MixtralConfig(**LLAMA, num_local_experts=2, num_experts_per_tok=2),
}


def batch(rows):
    return {"input_ids": rows, "attention_mask": torch.ones_like(rows), "labels": rows}


def plain_losses(module, model, data):
    optimizer = module.build_optimizer(model)
    scheduler = module.build_scheduler(optimizer)
    for rows in data:
        loss = model(**batch(rows)).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), getattr(module, "CLIP_NORM", float("inf")))
        optimizer.step()
        optimizer.zero_grad()
        scheduler.step()
        yield loss.item()


def train(folder, rank, port):
    signal.alarm(120)
    place = {
        "RANK": rank,
        "LOCAL_RANK": rank,
        "WORLD_SIZE": 2,
        "MASTER_ADDR": ranks.LOOPBACK,
        "MASTER_PORT": port,
    }
    os.environ.update(
        {name: str(value) for name, value in place.items()}, TORCHELASTIC_USE_AGENT_STORE="True"
    )
    module = generated.load(str(folder / "train_setup.py"))
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(MODELS[(folder / "model.txt").read_text()]())
    size = getattr(module, "global_batch", lambda step: 8)
    rows = torch.randint(128, (8, 16))
    data = [rows[: size(step)] for step in range(STEPS)]
    seen = {"plain": list(plain_losses(module, copy.deepcopy(model), data)), "losses": [], "ticks": []}
    state = module.setup(model)
    for rows in data:
        own = iter(rows[state.data_rank :: state.data_size].split(module.MICRO_BATCH))
        seen["losses"].append(module.train_step(state, map(batch, own)))
        seen["ticks"].append(state.scheduler.last_epoch)
        assert next(own, None) is None
    seen["norms"] = [p.tolist() for name, p in model.named_parameters() if ".ln_" in name]
    (folder / f"{rank}.json").write_text(json.dumps(seen))
    dist.barrier()


def main():
    standins.install()
    for config in MODELS.values():  # imports each model and its policy once for all ranks
        get_autopolicy(transformers.AutoModelForCausalLM.from_config(config()))
    for folder in map(Path, sys.argv[1:]):
        with ranks.rendezvous(ranks.LOOPBACK, folder / "log") as port:
            for pid in [ranks.fork(partial(train, folder, rank, port), folder / "log") for rank in range(2)]:
                os.waitpid(pid, 0)


if __name__ == "__main__":
    main()
