"""Jobs for the writer's tests, as Plans that belong to no dialect's files."""

from cfgx.base.files import Files
from cfgx.base.values import Unknown
from cfgx.translator.draft import Draft
from cfgx.translator.finishing import finish
from cfgx.translator.read import read_job
from cfgx.translator.reading import DialectJob
from cfgx.translator.write import write_job
from tests.jobs import NO_JOB

UNKNOWN = Unknown("it is set elsewhere")
BASE = {
    "parallel.world": 16,
    "batch.micro": 2,
    "batch.global": 128,
    "precision.dtype": "bf16",
    "precision.weights": "master",
    "optimizer.name": "adam",
    "optimizer.lr": 1e-3,
    "optimizer.beta1": 0.9,
    "optimizer.beta2": 0.95,
    "optimizer.eps": 1e-8,
    "optimizer.weight_decay": 0.1,
    "optimizer.decay_mode": "decoupled",
    "optimizer.no_decay": "vectors",
    "optimizer.clip_norm": 1.0,
    "schedule.warmup": "none",
    "schedule.decay": "cosine",
    "schedule.decay_end": 20,
    "schedule.min_lr": 0.0,
    "run.steps": 20,
    "run.seed": 7,
}
FP32 = {"precision.dtype": "fp32", "precision.weights": None}
FP16 = {"precision.dtype": "fp16", "precision.loss_scale": 4096, "precision.dynamic_scale": True}
AUTOCAST = {"precision.weights": "autocast"}
OFFLOAD = {"offload.optimizer": "cpu"}
RECOMPUTE = {"recompute.mode": "full"}
SGD = {"optimizer.name": "sgd", "optimizer.momentum": 0.9, "optimizer.decay_mode": "coupled"}
SGD |= dict.fromkeys(("optimizer.beta1", "optimizer.beta2", "optimizer.eps"))
RAMP = {"batch.ramp": ((0, 64), (3, 96), (5, 128))}


def zero(stage):
    return {"sharding.stage": stage}


def parallel(**degrees):
    return {f"parallel.{name}": value for name, value in degrees.items()}


def convert(changes, target="colossalai"):
    draft = Draft("megatron", {}, None)
    for key, value in (BASE | changes).items():
        if value is not None:
            draft.take(key, draft.state(key, value, None))
    return write_job(finish(draft, NO_JOB, DialectJob()), target)


def read_back(output, **options):
    files = Files({f"out/{name}": text for name, text in output.files.items()}, disk=False)
    return read_job("out", files, **options)
