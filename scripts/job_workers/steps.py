"""steps.py JOB LOOP: the median seconds from the start of one optimizer step to the start of the next.

LOOP is `written`, for the job's train.py, or the name of an engine, for the shortest loop that trains the
same model on it. That loop has its batch in memory, and neither logs nor saves.
"""

import itertools
import json
import os
import runpy
import statistics
import sys
import time
from pathlib import Path

import torch
from transformers import AutoConfig, AutoModelForCausalLM

WARM_UP = 3
job, loop = Path(sys.argv[1]), sys.argv[2]
sys.path.insert(0, str(job))
starts = []

import train_setup  # noqa: E402


def written():
    train_step = train_setup.train_step

    def timed(state, batches):
        starts.append(time.perf_counter())
        return train_step(state, batches)

    train_setup.train_step = timed
    os.environ["OUTPUT_DIR"] = str(job / f"output-{os.environ['MASTER_PORT']}")
    sys.argv[1:] = []
    runpy.run_path(str(job / "train.py"), run_name="__main__")


def model_and_tokens(micro_batch):
    config = AutoConfig.from_pretrained(job / "model")
    tokens = torch.randint(config.vocab_size, (micro_batch, config.max_position_embeddings))
    return AutoModelForCausalLM.from_config(config), tokens


def deepspeed_by_hand():
    import deepspeed

    config = json.loads((job / "ds_config.json").read_text())
    model, tokens = model_and_tokens(config["train_micro_batch_size_per_gpu"])
    engine = deepspeed.initialize(model=model, model_parameters=model.parameters(), config=config)[0]
    tokens = tokens.to(engine.device)
    for _ in range(train_setup.TRAIN_STEPS):
        starts.append(time.perf_counter())
        for _ in range(engine.gradient_accumulation_steps()):
            loss = engine(input_ids=tokens, labels=tokens).loss
            engine.backward(loss)
            engine.step()
        loss.item()


def colossalai_by_hand():
    import colossalai
    from colossalai.booster import Booster
    from colossalai.utils import get_current_device

    colossalai.launch_from_torch()
    model, tokens = model_and_tokens(train_setup.MICRO_BATCH)
    booster = Booster(plugin=train_setup.build_plugin())
    model, optimizer, *_ = booster.boost(model, torch.optim.AdamW(model.parameters()))
    tokens = tokens.to(get_current_device())
    for _ in range(train_setup.TRAIN_STEPS):
        starts.append(time.perf_counter())
        loss = model(input_ids=tokens, labels=tokens).loss
        booster.backward(loss, optimizer)
        optimizer.step()
        optimizer.zero_grad()
        loss.item()


{"written": written, "deepspeed": deepspeed_by_hand, "colossalai": colossalai_by_hand}[loop]()
seconds = [end - start for start, end in itertools.pairwise(starts[WARM_UP:])]
(job / f"result-{os.environ['RANK']}").write_text(str(statistics.median(seconds)))
