"""steps.py JOB ENGINE: the seconds of each step of the job's train.py, and of a loop written by hand.

That loop is the shortest that trains the same job on the engine: it has its batch in memory, and neither
logs nor saves. It takes a step before each of the job's, so that a change in the machine's speed hits both.
"""

import json
import os
import runpy
import sys
import time
from itertools import pairwise
from pathlib import Path

import torch
import torch.distributed as dist
from transformers import AutoConfig, AutoModelForCausalLM

job, engine_name = Path(sys.argv[1]), sys.argv[2]
sys.path.insert(0, str(job))

import train_setup  # noqa: E402


def model_and_tokens(micro_batch):
    config = AutoConfig.from_pretrained(job / "model")
    tokens = torch.randint(config.vocab_size, (micro_batch, config.max_position_embeddings))
    return AutoModelForCausalLM.from_config(config), tokens


def decay_groups(model):
    """The job decays matrices only. A single group would train another job, with fewer collective calls."""
    matrices = [p for p in model.parameters() if p.ndim > 1]
    return [
        {"params": matrices},
        {"params": [p for p in model.parameters() if p.ndim == 1], "weight_decay": 0},
    ]


def deepspeed_by_hand():
    import deepspeed

    config = json.loads((job / "ds_config.json").read_text())
    model, tokens = model_and_tokens(config["train_micro_batch_size_per_gpu"])
    engine = deepspeed.initialize(model=model, model_parameters=decay_groups(model), config=config)[0]
    tokens = tokens.to(engine.device)
    while True:
        for _ in range(engine.gradient_accumulation_steps()):
            loss = engine(input_ids=tokens, labels=tokens).loss
            engine.backward(loss)
            engine.step()
        yield loss.item()


def colossalai_by_hand():
    from colossalai.booster import Booster
    from colossalai.utils import get_current_device

    model, tokens = model_and_tokens(train_setup.MICRO_BATCH)
    booster = Booster(plugin=train_setup.build_plugin())
    model, optimizer, *_ = booster.boost(model, torch.optim.AdamW(decay_groups(model)))
    tokens = tokens.to(get_current_device())
    while True:
        loss = model(input_ids=tokens, labels=tokens).loss
        booster.backward(loss, optimizer)
        optimizer.step()
        optimizer.zero_grad()
        yield loss.item()


by_hand = {"deepspeed": deepspeed_by_hand, "colossalai": colossalai_by_hand}[engine_name]()
written_step, turns = train_setup.train_step, []


def both_steps(state, batches):
    """The job's turn lasts until the next call, so it includes its data loading and logging."""
    dist.barrier()
    start = time.perf_counter()
    next(by_hand)
    dist.barrier()
    turns.append((start, time.perf_counter()))
    return written_step(state, batches)


train_setup.train_step = both_steps
os.environ["OUTPUT_DIR"] = str(job / "output")
sys.argv[1:] = []
runpy.run_path(str(job / "train.py"), run_name="__main__")
seconds = [(after - end, end - start) for (start, end), (after, _) in pairwise(turns)]
(job / f"result-{os.environ['RANK']}").write_text(json.dumps(seconds))
