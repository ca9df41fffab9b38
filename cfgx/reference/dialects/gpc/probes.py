"""Small gpc.config jobs, from which the reference learns what each key stands for."""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.reference.probes import ProbeJob
from cfgx.reference.sweep import candidates, sample

_SCALER = "initial_scale=4096, min_scale=2, growth_interval=500, hysteresis=3"
_GPC_ADAM = "optimizer = dict(type=torch.optim.AdamW, lr=1e-3, betas=(0.9, 0.95), eps=1e-6, weight_decay=0.1)"


def job(config: str) -> ProbeJob:
    imports = "import torch\nfrom colossalai.legacy.amp import AMP_TYPE\nfrom my_job import build\n"
    return ProbeJob("colossalai-gpc", {"config.py": imports + config})


PROBES = (
    job(
        "BATCH_SIZE = 2\ngradient_accumulation = 4\nclip_grad_norm = 0.5\nTRAIN_ITERS = 100\nSEED = 7\n"
        f"fp16 = dict(mode=AMP_TYPE.NAIVE, {_SCALER})\n{_GPC_ADAM}\nSEQ_LEN = 256\n"
        "model = dict(type=build, checkpoint=True)\n"
    ),
    job(
        "BATCH_SIZE = 8\nNUM_MICRO_BATCHES = 4\nNUM_EPOCHS = 3\nLEARNING_RATE = 1e-3\nWEIGHT_DECAY = 0.1\n"
        "parallel = dict(pipeline=2, tensor=dict(size=2, mode='1d'))\nCHECKPOINT = True\nSEQ_LENGTH = 256\n"
        "clip_grad_norm = 0.5\nNUM_LAYERS = 8\nHIDDEN_SIZE = 512\nNUM_HEADS = 8\nVOCAB_SIZE = 1024\n"
        "fp16 = dict(mode=AMP_TYPE.TORCH, init_scale=4096)\n"
    ),
    job(
        "BATCH_SIZE = 2\nLR = 1e-3\nMOMENTUM = 0.8\nDEPTH = 8\nNUM_ATTENTION_HEADS = 8\n"
        "zero = dict(model_config=dict(shard_strategy=build(), tensor_placement_policy='cpu'), "
        f"optimizer_config=dict({_SCALER}))\n"
    ),
)

PLAINEST = job("BATCH_SIZE = 2\nfp16 = dict(mode=AMP_TYPE.NAIVE)\noptimizer = dict(type=torch.optim.Adam)\n")


def sweep() -> Iterator[ProbeJob]:
    for key in candidates("colossalai-gpc"):
        if "." not in key.name:
            yield job(f"BATCH_SIZE = 8\n{key.name} = {sample(key)!r}\n")
