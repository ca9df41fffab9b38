"""Source jobs as people write them, by hand, so that no writer of cfgx has a say in them.

A job is a dict of file names to texts, and its first file is the one to read.
"""

import json
from pathlib import Path
from textwrap import dedent, indent

DIALECTS = ("megatron", "deepspeed", "colossalai", "colossalai-gpc")
DIRECTIONS = [(source, target) for source in DIALECTS for target in DIALECTS if source != target]


def save(job, folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in job.items():
        (folder / name).write_text(text)
    return folder / next(iter(job))


def _launch(world, program):
    nodes = f"--nnodes {max(1, world // 8)} --nproc_per_node {min(8, world)}"
    return f"#!/bin/bash\ntorchrun {nodes} {program}\n"


def megatron(
    flags="",
    *,
    world=8,
    batch="--micro-batch-size 2 --global-batch-size 64",
    schedule="--train-iters 1200 --lr-decay-style cosine --lr-warmup-iters 50 --min-lr 3e-5",
    optimizer="--lr 3e-4 --weight-decay 0.1 --adam-beta2 0.95 --clip-grad 1.0",
    model="--num-layers 32 --hidden-size 4096 --num-attention-heads 32",
):
    llama = "--swiglu --normalization RMSNorm --position-embedding-type rope --disable-bias-linear"
    text = "--seq-length 2048 --max-position-embeddings 2048 --vocab-size 32000"
    data = "--untie-embeddings-and-output-weights --tokenizer-type NullTokenizer --mock-data"
    shape = [f"{model} --hidden-dropout 0", llama, text, data]
    lines = filter(None, ["pretrain_gpt.py", *shape, batch, schedule, optimizer, flags])
    # Megatron-FSDP refuses the variable that tensor parallelism demands.
    export = "" if "-fsdp" in flags else "export CUDA_DEVICE_MAX_CONNECTIONS=1\n"
    return {"pretrain.sh": _launch(world, " \\\n  ".join(lines)).replace("torchrun", f"{export}torchrun")}


_DEEPSPEED_SCRIPT = """\
import deepspeed
import torch
import transformers
from deepspeed.pipe import PipelineModule
from my_project import build_layers, cross_entropy, micro_batches

{model}
groups = [
    {{"params": [p for p in model.parameters() if p.ndim > 1]}},
    {{"params": [p for p in model.parameters() if p.ndim <= 1], "weight_decay": 0.0}},
]
{clients}
engine, _, _, _ = deepspeed.initialize(model=model, {arguments}, config="ds_config.json")
batches = micro_batches(engine)
while engine.global_steps < {steps}:
{step}
"""
HUGGING_FACE_MODEL = 'model = transformers.AutoModelForCausalLM.from_pretrained("base")'
CHECKPOINTED_MODEL = f"{HUGGING_FACE_MODEL}\nmodel.gradient_checkpointing_enable()"


def section(kind, **params):
    return {"type": kind, "params": params}


def zero(stage, *offloads):
    return {"zero_optimization": {"stage": stage} | {name: {"device": "cpu"} for name in offloads}}


def deepspeed(
    *changes,
    world=8,
    model=HUGGING_FACE_MODEL,
    stages=1,
    clients="",
    arguments="model_parameters=groups",
    steps=1200,
):
    """Each of `changes` replaces keys of the config, and None removes one."""
    config = {
        "train_micro_batch_size_per_gpu": 2,
        "gradient_accumulation_steps": 4,
        "gradient_clipping": 0.5,
        "optimizer": section("AdamW", lr=4e-4, betas=[0.9, 0.98], weight_decay=0.05),
        "scheduler": section("WarmupDecayLR", warmup_max_lr=4e-4, warmup_num_steps=40, total_num_steps=1200),
    }
    for change in changes:
        config |= change
    step = "    engine.backward(engine(**next(batches)).loss)\n    engine.step()"
    if stages > 1:
        model = f"model = PipelineModule(build_layers(), num_stages={stages}, loss_fn=cross_entropy)"
        step = "    engine.train_batch(batches)"
    script = {"model": model, "clients": clients, "arguments": arguments, "steps": steps, "step": step}
    return {
        "run.sh": _launch(world, "train.py"),
        "ds_config.json": json.dumps({key: value for key, value in config.items() if value is not None}),
        "train.py": _DEEPSPEED_SCRIPT.format(**script),
    }


_BOOSTER_SCRIPT = """\
import colossalai
import torch
import transformers
from colossalai.booster import Booster
from colossalai.booster.plugin import GeminiPlugin, HybridParallelPlugin, LowLevelZeroPlugin, TorchDDPPlugin
from colossalai.nn import lr_scheduler
from colossalai.nn.optimizer import HybridAdam
from my_project import criterion, load_dataset

STEPS = {steps}
ACCUMULATION = {accumulation}

colossalai.launch_from_torch(seed=7)
plugin = {plugin}
booster = Booster(plugin=plugin{booster})
{model}
optimizer = {optimizer}
scheduler = {scheduler}
loader = plugin.prepare_dataloader(load_dataset(), batch_size={batch}, shuffle=True)
model, optimizer, _, loader, scheduler = booster.boost(model, optimizer, None, loader, scheduler)

batches = iter(loader)
for step in range(STEPS):
{backward}
    optimizer.step()
    scheduler.step()
    optimizer.zero_grad()
"""


def booster(
    plugin="TorchDDPPlugin()",
    *,
    world=8,
    batch=2,
    accumulation=4,
    steps=1200,
    model=HUGGING_FACE_MODEL,
    optimizer="torch.optim.AdamW(model.parameters(), lr=2e-4, betas=(0.9, 0.95), weight_decay=0.1)",
    scheduler="lr_scheduler.CosineAnnealingWarmupLR(optimizer, STEPS, warmup_steps=60, eta_min=2e-5)",
    booster="",
):
    backward = """\
        for _ in range(ACCUMULATION):
            booster.backward(model(**next(batches)).loss / ACCUMULATION, optimizer)"""
    if "num_microbatches" in plugin or "microbatch_size" in plugin:
        backward = "booster.execute_pipeline(batches, model, criterion, optimizer, return_loss=True)"
    backward = dedent(backward) + ("\noptimizer.clip_grad_by_norm(1.0)" if "DDP" in plugin else "")
    parts = {"plugin": plugin, "model": model, "optimizer": optimizer, "scheduler": scheduler}
    sizes = {"batch": batch, "accumulation": accumulation, "steps": steps}
    script = _BOOSTER_SCRIPT.format(**parts, **sizes, booster=booster, backward=indent(backward, "    "))
    return {"run.sh": _launch(world, "train.py"), "train.py": script}


_GPC_CONFIG = """\
from colossalai.legacy.amp import AMP_TYPE
from colossalai.legacy.zero.shard_utils import TensorShardStrategy

BATCH_SIZE = {batch}
TRAIN_ITERS = {steps}
LEARNING_RATE = 2.5e-4
WEIGHT_DECAY = 0.02

{settings}
"""
_GPC_SCRIPT = """\
import colossalai.legacy
import torch
import transformers
from colossalai.legacy.core import global_context as gpc
from colossalai.legacy.utils import get_dataloader
from colossalai.legacy.zero import ZeroInitContext
from colossalai.nn import lr_scheduler
from colossalai.nn.optimizer import HybridAdam
from my_project import criterion, load_dataset

colossalai.legacy.launch_from_torch(config="config.py")
STEPS = gpc.config.TRAIN_ITERS
{model}
loader = get_dataloader(load_dataset(), batch_size=gpc.config.BATCH_SIZE, shuffle=True)
optimizer = {optimizer}(
    model.parameters(), lr=gpc.config.LEARNING_RATE, weight_decay=gpc.config.WEIGHT_DECAY
)
scheduler = {scheduler}
engine, loader, _, scheduler = colossalai.legacy.initialize(
    model, optimizer, criterion, loader, lr_scheduler=scheduler
)

engine.train()
batches = iter(loader)
for _ in range(STEPS * gpc.config.get("gradient_accumulation", 1)):
    engine.zero_grad()
    engine.execute_schedule(batches, return_output_label=False)
    engine.step()
    scheduler.step()
"""
NAIVE = "fp16 = dict(mode=AMP_TYPE.NAIVE)"
CLIP = "clip_grad_norm = 1.0"


def gpc(
    *settings,
    world=8,
    batch=4,
    steps=1200,
    model=HUGGING_FACE_MODEL,
    optimizer="torch.optim.AdamW",
    scheduler="lr_scheduler.LinearWarmupLR(optimizer, STEPS, warmup_steps=30)",
):
    return {
        "run.sh": _launch(world, "train.py"),
        "config.py": _GPC_CONFIG.format(batch=batch, steps=steps, settings="\n".join(settings)),
        "train.py": _GPC_SCRIPT.format(model=model, optimizer=optimizer, scheduler=scheduler),
    }


def before_the_move(job):
    """The same gpc job for ColossalAI 0.2.5, in which nothing is under `legacy` yet."""
    respelt = {name: text.replace("colossalai.legacy", "colossalai") for name, text in job.items()}
    return respelt | {"requirements.txt": "colossalai==0.2.5\n"}


def gpc_zero(placement, *, bf16=False, shard_parameters=True, **script):
    model = f'shard_strategy=TensorShardStrategy(), tensor_placement_policy="{placement}"'
    scale = "" if bf16 else "initial_scale=2**12"
    config = f"zero = dict(model_config=dict({model}{', bf16=True' * bf16}), optimizer_config=dict({scale}))"
    context = f"""\
        strategy = gpc.config.zero.model_config.shard_strategy
        with ZeroInitContext(torch.device("cuda"), strategy, shard_param={shard_parameters}, bf16={bf16}):
            {HUGGING_FACE_MODEL}"""
    return gpc(config, model=dedent(context), optimizer="HybridAdam", **script)


def gpc_parallel(tensor=1, pipeline=1):
    mode = '"1d"' if tensor > 1 else None
    return f"parallel = dict(pipeline={pipeline}, tensor=dict(size={tensor}, mode={mode}))"
