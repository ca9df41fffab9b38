"""A user's own DeepSpeed script, for 2 ranks. Its argument is a JSON object of cases, by their folders.

A case trains up to step 3 and saves, or loads the folder `load`, and then trains on. `live.pt` and `final.pt`
are the engine's state by name, at steps 3 and 5.
"""

import copy
import json
import sys
from pathlib import Path

import deepspeed
import torch
import torch.distributed as dist
from deepspeed.checkpoint import ds_to_universal
from deepspeed.pipe import PipelineModule, TiedLayerSpec
from deepspeed.utils import safe_get_full_fp32_param, safe_get_full_optimizer_state
from torch import nn

SLOTS = {"exp_avg": "exp_avg", "exp_avg_sq": "exp_avg_sq", "momentum_buffer": "momentum"}
BATCH = {"train_batch_size": 8, "train_micro_batch_size_per_gpu": 2, "gradient_clipping": 0}


class Shift(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("offset", torch.randn(7))

    def forward(self, hidden):
        return hidden + self.offset.to(hidden)


def build_model(case):
    """Its sizes divide by no rank count, and two layers have the same shapes."""
    torch.manual_seed(2 if "load" in case else 1)
    table, head = nn.Embedding(11, 7), nn.Linear(7, 11, bias=False)
    layers = [
        table,
        nn.Linear(7, 7),
        nn.LayerNorm(7),
        Shift(),
        nn.Linear(7, 7),
        nn.Linear(7, 3),
        nn.Linear(3, 7),
        head,
    ]
    if case.get("piped") == "tied":
        layers[0] = TiedLayerSpec("table", nn.Embedding, 11, 7)
        layers[-1] = TiedLayerSpec("table", nn.Embedding, 11, 7, forward_fn=lambda own, x: x @ own.weight.T)
    if "piped" in case:
        return PipelineModule(layers, num_stages=2, loss_fn=loss_of, partition_method="uniform")
    head.weight = table.weight
    layers[5].requires_grad_(case.get("trains_all", False))
    return nn.Sequential(*layers)


def loss_of(logits, labels):
    return nn.functional.cross_entropy(logits.float(), labels)


def build_engine(case):
    model = build_model(case)
    trained = [p for p in model.parameters() if p.requires_grad]
    groups = [
        {"params": [p for p in trained if p.ndim > 1]},
        {"params": [p for p in trained if p.ndim <= 1], "weight_decay": 0.0},
    ]
    config = BATCH | copy.deepcopy(case["config"])
    return deepspeed.initialize(model=model, model_parameters=groups, config=config)[0]


def train(engine, last):
    while engine.global_steps < last:
        seed = 10 * engine.global_steps + dist.get_rank(engine.data_parallel_group)
        shape = (engine.gradient_accumulation_steps(), 2, 2)
        batches = map(tuple, torch.randint(11, shape, generator=torch.Generator().manual_seed(seed)))
        if engine.pipeline_parallelism:
            engine.train_batch(batches)
            continue
        for tokens, labels in batches:
            engine.backward(loss_of(engine(tokens), labels))
            engine.step()


def optimizer_state(engine, weight):
    """`master` is what the optimizer updates."""
    inner, wrapper = engine.basic_optimizer, engine.optimizer
    keys = [key for key in SLOTS if any(key in own for own in inner.state.values())]
    if hasattr(wrapper, "dp_process_group"):
        moments = {SLOTS[key]: safe_get_full_optimizer_state(weight, key) for key in keys}
        return {"master": safe_get_full_fp32_param(weight), **moments}
    if wrapper is inner:
        return {SLOTS[key]: inner.state[weight][key] for key in keys}
    for group, own in zip(wrapper.fp16_groups, inner.param_groups, strict=True):
        for index in (index for index, each in enumerate(group) if each is weight):
            is_flat = hasattr(wrapper, "fp32_groups_flat")
            master = own["params"][0 if is_flat else index]
            held = {"master": master, **{SLOTS[key]: inner.state[master][key] for key in keys}}
            sizes = [each.numel() for each in group]
            return {s: (t.split(sizes)[index] if is_flat else t).view_as(weight) for s, t in held.items()}
    raise LookupError


def record(engine, path):
    if hasattr(engine.optimizer, "_relink_hp_params_optimizer_state"):  # only one group is linked
        engine.optimizer._relink_hp_params_optimizer_state()
    state = {name: {"weight": buffer.clone()} for name, buffer in engine.module.named_buffers()}
    for name, weight in engine.module.named_parameters():
        slots = optimizer_state(engine, weight) if weight.requires_grad else {}
        with deepspeed.zero.GatheredParameters(weight):
            state[name] = {slot: each.detach().clone() for slot, each in {"weight": weight, **slots}.items()}
    states = [None, None]
    dist.all_gather_object(states, state)
    scaler = getattr(engine.optimizer, "loss_scaler", None) or getattr(
        engine.optimizer, "loss_scale_config", None
    )
    step = max(
        (int(own["step"]) for own in engine.basic_optimizer.state.values() if "step" in own), default=0
    )
    facts = {"scale": getattr(scaler, "cur_scale", None), "step": step, "skipped": engine.skipped_steps}
    if dist.get_rank() == 0:
        path.parent.mkdir(exist_ok=True)
        torch.save(facts | {"tensors": states[0] | states[1]}, path)


def load(engine, case):
    if not case.get("by_hook"):
        _, client_state = engine.load_checkpoint(case["load"])
        assert client_state["epoch"] == 7
        return
    import train_setup

    state = train_setup.SimpleNamespace(engine=engine, scheduler=engine.lr_scheduler)
    folder = Path(case["load"])
    train_setup.load_converted(state, folder, json.loads((folder / "progress.json").read_text()))


def to_universal(folder):
    sys.argv[1:] = ["--input_folder", f"{folder}/global_step3", "--output_folder", f"{folder}-universal/step"]
    sys.argv += ["--num_extract_workers", "1", "--num_merge_workers", "1", "--inject_missing_state"]
    ds_to_universal.main(ds_to_universal.parse_arguments())


deepspeed.init_distributed()
for name, case in json.loads(sys.argv[1]).items():
    print("case", name, flush=True)
    folder, engine = Path(name), build_engine(case)
    if "load" in case:
        load(engine, case)
    else:
        train(engine, 3)
        engine.save_checkpoint(name, client_state={"epoch": 7})
        record(engine, folder / "live.pt")
        if case.get("universal") and dist.get_rank() == 0:
            to_universal(folder)
    train(engine, 5)
    record(engine, folder / "final.pt")
    engine.destroy()
