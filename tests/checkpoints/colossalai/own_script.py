"""Users' scripts that train three steps and save. Each rank also leaves its live state, by name, as JSON."""

import json
from typing import NamedTuple


class Case(NamedTuple):
    model: str
    plugin: str
    arguments: dict
    world: int
    files: tuple[str, str, str]
    """Of the model, the optimizer and the scheduler. A name without an ending is a folder of shards."""
    safetensors: bool = False
    optimizer: str = "AdamW"


EXAMPLES = ("epoch0-step3/modeling", "epoch0-step3/optimizer", "epoch0-step3/lr_scheduler")
SHARDS = ("model", "optimizer", "lr_scheduler")
NUMBERED = ("model_3.pth", "optimizer_3.pth", "lr_scheduler_3.pth")
INTERLEAVED = {"pp_style": "interleaved", "num_model_chunks": 2, "num_microbatches": 2}
CASES = {
    "own-ddp-sgd": Case("own", "TorchDDPPlugin", {}, 1, NUMBERED, optimizer="SGD"),
    "own-zero": Case("own", "LowLevelZeroPlugin", {"precision": "bf16"}, 1, SHARDS),
    "own-gemini": Case(
        "own", "GeminiPlugin", {"precision": "bf16", "min_chunk_size_m": 0}, 1, EXAMPLES, True, "HybridAdam"
    ),
    "gpt2-tensor": Case(
        "gpt2",
        "HybridParallelPlugin",
        {"tp_size": 2, "pp_size": 1, "precision": "bf16"},
        2,
        ("", "optimizer", "lr_scheduler"),
        True,
    ),
    "llama-interleaved": Case(
        "llama",
        "HybridParallelPlugin",
        {"tp_size": 1, "pp_size": 2, "precision": "fp32", **INTERLEAVED},
        2,
        NUMBERED,
    ),
}


def build_model(kind):
    import torch
    import transformers
    from torch import nn

    class Own(nn.Module):
        def __init__(self):
            super().__init__()
            self.table = nn.Embedding(128, 8)
            self.zeta, self.alpha, self.norm = nn.Linear(8, 8), nn.Linear(8, 8), nn.LayerNorm(8)
            self.register_buffer("count", torch.tensor(7))
            self.head = nn.Linear(8, 128, bias=False)
            self.head.weight = self.table.weight

        def forward(self, input_ids, labels, attention_mask):
            hidden = self.alpha(self.norm(self.zeta(self.table(input_ids.flatten()))).tanh())
            return (torch.nn.functional.cross_entropy(self.head(hidden).float(), labels.flatten()),)

    if kind == "own":
        return Own()
    sizes = {"vocab_size": 128, "hidden_size": 16, "num_hidden_layers": 4, "num_attention_heads": 4}
    config = transformers.AutoConfig.for_model(kind, intermediate_size=24, **sizes)
    return transformers.AutoModelForCausalLM.from_config(config)


def live_state(model, optimizer):
    """A moment takes the place of its weight, so that the weight's own way of gathering joins it."""
    from colossalai.checkpoint_io.utils import gather_distributed_param

    found, inner = {}, optimizer.unwrap()
    if hasattr(optimizer, "id_to_fake_params"):
        keys = {id(optimizer.id_to_real_params[n]): key for n, key in optimizer.id_to_fake_params.items()}
    else:
        keys = getattr(optimizer, "get_working_to_master_map", dict)() or {}
    for name, p in model.unwrap().named_parameters():
        found[name] = {}
        for slot, value in inner.state[keys.get(id(p), p)].items():
            if slot != "step":
                if hasattr(p, "dist_layout") or hasattr(p, "gather_fn"):
                    p.data = value
                    value = gather_distributed_param(p)
                found[name][slot.removesuffix("_buffer")] = value.flatten().tolist()
    return found


def run(name, out):
    import colossalai
    import torch
    from colossalai.booster import Booster, plugin
    from colossalai.nn.lr_scheduler import CosineAnnealingWarmupLR
    from colossalai.nn.optimizer import HybridAdam

    case = CASES[name]
    colossalai.launch_from_torch(seed=1)
    model = build_model(case.model)
    groups = [
        {"params": [p for p in model.parameters() if p.ndim == 1], "weight_decay": 0.0},
        {"params": [p for p in model.parameters() if p.ndim > 1], "weight_decay": 0.1},
    ]
    if case.optimizer == "SGD":
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    else:
        optimizer = (HybridAdam if case.optimizer == "HybridAdam" else torch.optim.AdamW)(groups, lr=0.01)
    scheduler = CosineAnnealingWarmupLR(optimizer, total_steps=10, warmup_steps=2)
    booster = Booster(plugin=getattr(plugin, case.plugin)(**case.arguments))
    model, optimizer, _, _, scheduler = booster.boost(model, optimizer, lr_scheduler=scheduler)
    for step in range(3):
        tokens = torch.randint(128, (4, 8), generator=torch.Generator().manual_seed(step))
        batch = {"input_ids": tokens, "labels": tokens, "attention_mask": torch.ones_like(tokens)}
        if case.arguments.get("pp_size", 1) > 1:
            booster.execute_pipeline(iter([batch]), model, lambda outputs, _: outputs.loss, optimizer)
        else:
            booster.backward(model(**batch)[0], optimizer)
        optimizer.step()
        optimizer.zero_grad()
        scheduler.step()
    paths = [out / "saved" / file for file in case.files]
    paths[2].parent.mkdir(parents=True, exist_ok=True)
    shard = not paths[1].suffix
    booster.save_model(model, str(paths[0]), shard, size_per_shard=0.002, use_safetensors=case.safetensors)
    booster.save_optimizer(optimizer, str(paths[1]), shard, size_per_shard=0.01)
    booster.save_lr_scheduler(scheduler, str(paths[2]))
    (out / f"live-{torch.distributed.get_rank()}.json").write_text(json.dumps(live_state(model, optimizer)))
