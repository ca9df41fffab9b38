"""Runs in the frameworks' interpreter: a written setup module of Booster or gpc, as train.py uses it.

For each FOLDER argument it starts the ranks three times, and leaves what each saw in FOLDER/PHASE-RANK.json:
`given` hands over a model that differs on each rank, `whole` builds one and saves half way, `resumed` loads.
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
from cfgx.runtime.drivers.standins import colossalai, colossalai_gpc

STEPS, SAVED = 5, 3


def samples(step, size, config):
    """As Megatron's: every position has a target, and the last one's is not among the inputs."""
    rows = torch.randint(config.vocab_size, (size, 17), generator=torch.Generator().manual_seed(step))
    targets = rows[:, 1:].clone()
    targets[:, 3] = -100
    return {"input_ids": rows[:, :-1], "labels": rows[:, :-1], "shift_labels": targets}


def own_batches(module, state, step, config):
    micro, size = module.batch_sizes(step)
    whole = samples(step, size, config)
    starts = range(state.data_rank * micro, size, state.data_size * micro)
    return [{name: rows[first : first + micro] for name, rows in whole.items()} for first in starts]


def given(module, config, folder):
    torch.manual_seed(int(os.environ["RANK"]))
    model = transformers.AutoModelForCausalLM.from_config(config)
    plain = copy.deepcopy(model).eval()
    state = module.setup(model)
    batch = samples(0, module.batch_sizes(0)[1], config)
    logits = plain(batch["input_ids"]).logits
    loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), batch["shift_labels"].flatten())
    loss.backward()
    own = own_batches(module, state, 0, config)
    return {
        "plain": [loss.item(), torch.stack([p.grad.norm() for p in plain.parameters()]).norm().item()],
        "evaluated": module.eval_step(state, iter(own), len(own)),
        "trained": [module.train_step(state, iter(own)), float(state.grad_norm)],
    }


def whole(module, config, folder, first=0):
    state, seen = module.setup(module.build_model), []
    random = folder / "saved" / f"random-{dist.get_rank()}.pt"
    if first:
        module.load_state(state, folder / "saved")
        torch.set_rng_state(torch.load(random))
    for step in range(first, STEPS):
        own, rate = own_batches(module, state, step, config), state.optimizer.param_groups[0]["lr"]
        batches = iter(own)
        seen.append([rate, module.train_step(state, batches), float(state.grad_norm)])
        assert next(batches, None) is None, f"step {step} took fewer samples than batch_sizes says"
        if not first:  # the resumed run never evaluates, so a trace of it would show
            module.eval_step(state, iter(own), len(own))
        if step + 1 == SAVED:
            module.save_state(state, folder / "saved")
            torch.save(torch.get_rng_state(), random)
            dist.barrier()
    return seen


PHASES = {"given": given, "whole": whole, "resumed": partial(whole, first=SAVED)}


def drawn_weights(module, folder):
    """How the saved matrices, a few small steps from their start, compare with a plainly built model's."""
    saved = {}
    for path in folder.glob("saved/model/*.bin"):
        saved |= {name: each.float() for name, each in torch.load(path).items() if each.ndim == 2}
    plain = module.build_model().state_dict()
    rows = torch.stack([each.flatten()[:256] for name, each in saved.items() if "lm_head" not in name])
    table = next(each for name, each in saved.items() if "wte" in name or "embed_tokens" in name)
    return {
        "head_gap": (saved.get("lm_head.weight", table) - table).abs().max().item(),
        "spreads": {name: (each.std() / plain[name].std()).item() for name, each in saved.items()},
        "correlation": torch.corrcoef(rows).fill_diagonal_(0).abs().max().item(),
    }


def run(folder, phase, rank, world, port):
    signal.alarm(120)
    place = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": world, "MASTER_PORT": port}
    os.environ.update({name: str(value) for name, value in place.items()})
    os.environ.update(MASTER_ADDR=ranks.LOOPBACK, TORCHELASTIC_USE_AGENT_STORE="True")
    (colossalai_gpc if (folder / "config.py").exists() else colossalai).install()
    module = generated.load(str(folder / "train_setup.py"))
    seen = PHASES[phase](module, transformers.AutoConfig.from_pretrained(folder / "model"), folder)
    (folder / f"{phase}-{rank}.json").write_text(json.dumps(seen))
    dist.barrier()


def main():
    for folder in map(Path, sys.argv[1:]):
        config = transformers.AutoConfig.from_pretrained(folder / "model")
        model = transformers.AutoModelForCausalLM.from_config(config)  # imported once for all ranks
        if config.model_type in ("gpt2", "llama"):
            get_autopolicy(model)
        module = generated.load(str(folder / "train_setup.py"))
        world = module.WORLD_SIZE
        (folder / "saved").mkdir()
        for phase in PHASES:
            with ranks.rendezvous(ranks.LOOPBACK, folder / "log") as port:
                runs = [partial(run, folder, phase, rank, world, port) for rank in range(world)]
                for pid in [ranks.fork(each, folder / "log") for each in runs]:
                    os.waitpid(pid, 0)
        if (folder / "saved" / "model").exists():
            (folder / "drawn.json").write_text(json.dumps(drawn_weights(module, folder)))


if __name__ == "__main__":
    main()
