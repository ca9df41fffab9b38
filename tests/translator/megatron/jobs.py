"""Jobs for the Megatron tests: command lines to read, and Plans of no dialect to write."""

from cfgx.base.files import Files
from cfgx.base.values import Unknown
from cfgx.translator.draft import Draft
from cfgx.translator.finishing import finish
from cfgx.translator.read import read_job
from cfgx.translator.reading import DialectJob
from cfgx.translator.write import write_job
from tests.jobs import NO_JOB

SHAPE = (
    "--num-layers 8 --hidden-size 512 --num-attention-heads 8 --seq-length 10 --max-position-embeddings 10"
)
BATCH = "--micro-batch-size 1 --global-batch-size 8"
JOB = f"{SHAPE} {BATCH} --train-iters 6 --lr 1"


def read_script(text, files=None, name="job.sh", **options):
    return read_job(name, Files({name: text, **(files or {})}, disk=False), **options)


def read_flags(flags, ranks=8, program="pretrain_gpt.py", **options):
    return read_script(f"torchrun --nproc_per_node {ranks} {program} {flags}\n", **options)


def values(reading, keys):
    return {key: "?" if reading.is_unknown(key) else reading.plan.get(key) for key in keys}


def rates(plan):
    return [plan.learning_rate(step) for step in range(plan.run.steps)]


def roles(reading):
    return {setting.name: setting.role for setting in reading.settings}


def codes(reading, severity):
    return {finding.code for finding in reading.findings if finding.severity == severity}


UNKNOWN = Unknown("it is set elsewhere")
BASE = {
    "parallel.world": 8,
    "batch.micro": 2,
    "batch.global": 64,
    "precision.dtype": "bf16",
    "precision.weights": "master",
    "precision.gradients": "fp32",
    "optimizer.name": "adam",
    "optimizer.lr": 1e-3,
    "optimizer.beta1": 0.9,
    "optimizer.beta2": 0.95,
    "optimizer.eps": 1e-8,
    "optimizer.weight_decay": 0.1,
    "optimizer.decay_mode": "decoupled",
    "optimizer.no_decay": "vectors",
    "optimizer.clip_norm": 1.0,
    "schedule.warmup": "linear",
    "schedule.warmup_end": 10,
    "schedule.decay": "cosine",
    "schedule.decay_end": 100,
    "run.steps": 100,
}
LLAMA = {
    f"model.{name}": value
    for name, value in {
        "family": "gpt", "layers": 8, "hidden": 512, "heads": 8, "kv_heads": 4, "ffn": 1376, "sequence": 256,
        "max_positions": 512, "vocab": 32002, "activation": "swiglu", "norm": "rmsnorm", "norm_eps": 1e-6,
        "positions": "rope", "rope_base": 5e5, "tied": False, "bias": False, "qkv_bias": True,
        "hidden_dropout": 0.0, "attention_dropout": 0.0,
    }.items()
}  # fmt: skip
FP32 = {"precision.dtype": "fp32", "precision.weights": None, "precision.gradients": None}
FP16 = {"precision.dtype": "fp16", "precision.gradients": "half", "precision.dynamic_scale": True}
FP16 |= {"precision.loss_scale": 256}
OFFLOAD = {"offload.optimizer": "cpu"}
COUPLED = {"optimizer.decay_mode": "coupled"}
SGD = {"optimizer.name": "sgd", "optimizer.momentum": 0.9, **COUPLED}
SGD |= dict.fromkeys(("optimizer.beta1", "optimizer.beta2", "optimizer.eps"))
RAMP = {"batch.ramp": ((0, 16), (3, 32), (5, 64)), **LLAMA}


def section(name):
    return lambda **fields: {f"{name}.{field}": value for field, value in fields.items()}


parallel, curve, model, optimizer = map(section, ("parallel", "schedule", "model", "optimizer"))


def zero(stage):
    return {"sharding.stage": stage}


def convert(changes, target="megatron", **options):
    draft = Draft("deepspeed", {}, None)
    for key, value in (BASE | changes).items():
        if value is not None:
            draft.take(key, draft.state(key, value, None))
    return write_job(finish(draft, NO_JOB, DialectJob()), target, **options)


# Each curve, and whether Megatron's own flags can say it.
CURVES = {
    "cosine": ({}, True),
    "constant": (curve(warmup="none", warmup_end=None, decay="constant", decay_end=None), True),
    "warm-up past the end": (curve(warmup_end=150, decay="constant", decay_end=None), True),
    "warm-up of 2.5 steps": (curve(warmup_end=2.5, decay="linear", min_lr=1e-4), True),
    "warm-up of pi steps": (curve(warmup_end=3.14159), True),
    "warm-up one step ahead": (curve(warmup_start=-1), True),
    "plateau": (curve(decay="sqrt", decay_start=80, min_lr=1e-5), True),
    "halving": (curve(decay="halving", decay_end=70), True),
    "inverse square root": (curve(decay="inverse-sqrt", decay_start=10, decay_end=None), True),
    "polynomial of degree 1": (curve(decay="polynomial", power=1), True),
    "runs on, but not in this run": (curve(runs_on=True), True),
    "ramp": (RAMP, True),
    "warm-up one step late": (curve(warmup_start=1), False),
    "logarithmic warm-up": (curve(warmup="log"), False),
    "quadratic": (curve(decay="polynomial", power=2), False),
    "rises again": (curve(decay_end=50, runs_on=True), False),
    "cut off": (curve(lowest_lr=3e-4), False),
    "milestones": (curve(decay="milestones", decay_end=None, milestones=(30, 60), gamma=0.1), False),
    "by epoch": (curve(hold=7, warmup_end=2, decay_end=14), False),
    "ramp, logarithmic": (RAMP | curve(warmup="log"), False),
}

# Each job, and the keys that Megatron cannot keep.
LAYOUTS = {
    "llama": (LLAMA, set()),
    "fp32": (FP32, set()),
    "fp16": (FP16, set()),
    "fixed scale": (FP16 | {"precision.dynamic_scale": False}, set()),
    "half gradients": ({"precision.gradients": "half"}, set()),
    "token mean": ({"batch.loss_mean": "token"}, set()),
    "three ways": (LLAMA | parallel(tensor=2, pipeline=2, chunks=2, sequence=True) | zero(1), set()),
    "context": (LLAMA | parallel(context=2), set()),
    "experts": (LLAMA | parallel(expert=4) | model(experts=8, experts_per_token=2), set()),
    "uneven stages": (LLAMA | parallel(pipeline=4) | model(layers=10), set()),
    "two nodes": (parallel(world=16, ranks_per_node=8), set()),
    "zero 2": (zero(2), set()),
    "zero 3, tensor, recompute": (zero(3) | parallel(tensor=2) | {"recompute.mode": "full"}, set()),
    "offload": (zero(1) | OFFLOAD | {"offload.fraction": 0.5}, set()),
    "decay on all, coupled": (optimizer(no_decay="none") | COUPLED, set()),
    "decay by name": (optimizer(no_decay="names", no_decay_names=("bias", "layernorm")), set()),
    "sgd": (SGD, set()),
    "zero 2, fp16": (zero(2) | FP16, {"sharding.stage"}),
    "zero 2, pipeline": (zero(2) | parallel(pipeline=2), {"sharding.stage"}),
    "zero 3, all offloaded": (
        zero(3) | {"offload.optimizer": "nvme", "offload.parameters": "cpu"},
        {"sharding.stage", "offload.optimizer", "offload.parameters"},
    ),
    "offload, coupled": (zero(1) | OFFLOAD | COUPLED, {"offload.optimizer"}),
    "sharded sgd": (SGD | zero(1), {"sharding.stage"}),
    "too few micro-batches": (parallel(pipeline=4, chunks=2) | {"batch.global": 8}, {"parallel.chunks"}),
    "2d": (parallel(tensor=4, tensor_mode="2d"), {"parallel.tensor_mode"}),
    "heads": (
        LLAMA | parallel(tensor=4) | model(hidden=384, heads=6, kv_heads=6),
        {"parallel.tensor", "parallel.data"},
    ),
}  # fmt: skip
