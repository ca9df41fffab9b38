"""Reading gpc.config jobs. tests/smoke/test_gpc_driver.py holds the engine itself to the same facts."""

import pytest

from cfgx.base.findings import CfgxError
from tests.jobs import codes, read, roles, values

OLD = "from colossalai.amp import AMP_TYPE\n"
NEW = "from colossalai.legacy.amp import AMP_TYPE\n"
BATCH = "BATCH_SIZE = 8\n"
PIPELINE = BATCH + "parallel = dict(pipeline=2)\n"
HAND_PORT = """
    import torch
    from colossalai.amp import AMP_TYPE
    from my_models import build_gpt

    REPLICAS = 8
    BATCH_SIZE = 1
    NUM_EPOCHS = 10
    parallel = dict(data=REPLICAS, pipeline=1, tensor=dict(size=1, mode="1d"))
    fp16 = dict(mode=AMP_TYPE.NAIVE)
    optimizer = dict(type=torch.optim.Adam, lr=1.5e-4, weight_decay=0.01)
    model = dict(type=build_gpt, depth=24, hidden_size=1024, num_heads=16, checkpoint=True)
"""


def config(text, **options):
    return read({"config.py": text}, **{"world_size": 8, "dialect": "colossalai-gpc"} | options)


def batch(micro, accumulation, total):
    return {"batch.micro": micro, "batch.accumulation": accumulation, "batch.global": total}


def offload(device):
    return {"offload.optimizer": device, "offload.parameters": device}


def test_a_hand_port_reads_as_it_runs():
    reading = read({"port.py": HAND_PORT}, world_size=8)
    expected = batch(1, 1, 8) | {
        "optimizer.clip_norm": 0,
        "optimizer.decay_mode": "coupled",
        "run.epochs": 10,
        "recompute.mode": "full",
        "schedule.decay": "?",
        "model.layers": 24,
    }
    assert (reading.dialect, values(reading, expected)) == ("colossalai-gpc", expected)
    assert roles(reading)["parallel.data"] == roles(reading)["REPLICAS"] == "inert"
    assert codes(reading, "warning") == ["ignored-setting"]


CASES = {
    "accumulation": (BATCH + "gradient_accumulation = 4", batch(8, 4, 256)),
    "micro-batches without a pipeline": (BATCH + "NUM_MICRO_BATCHES = 4", batch(8, 1, 64)),
    "pipeline": (PIPELINE + "NUM_MICRO_BATCHES = parallel['pipeline'] * 2", batch(2, 4, 32)),
    "pipeline as a dict": (
        BATCH + "parallel = {'pipeline': {'size': 4}}\nNUM_MICRO_BATCHES = 8",
        batch(1, 8, 16),
    ),
    "micro-batches count as accumulation": (
        PIPELINE + "NUM_MICRO_BATCHES = 4\ngradient_accumulation = 2",
        batch(2, 4, 32),
    ),
    "interleaved": (PIPELINE + "NUM_MICRO_BATCHES = 4\nmodel = dict(num_chunks=2)", {"parallel.chunks": 2}),
    "global batch alone": ("GLOBAL_BATCH_SIZE = 64", batch(8, 1, 64)),
    "no batch": ("parallel = dict()", batch("?", 1, "?")),
    "nested": ("CONFIG = dict(BATCH_SIZE=2, parallel=dict(tensor=dict(size=4, mode='2d')))", batch(2, 1, 4)),
    "parallel from elsewhere": (
        BATCH + "from site_settings import parallel",
        {"parallel.tensor": "?", "parallel.pipeline": "?"},
    ),
    "mode None": (BATCH + "fp16 = dict(mode=None)", {"precision.dtype": "fp32"}),
    "torch amp": (
        OLD + "fp16 = dict(mode=AMP_TYPE.TORCH, init_scale=128)",
        {"precision.dtype": "fp16", "precision.weights": "autocast", "precision.loss_scale": 128},
    ),
    "zero": (
        "zero = dict(model_config=dict(shard_strategy=S()))",
        {"precision.dtype": "fp16", "sharding.stage": 3, "precision.loss_scale": 2**32} | offload("none"),
    ),
    "zero on the host": ("zero = dict(model_config=dict(tensor_placement_policy='cpu'))", offload("cpu")),
    "zero in bf16": ("zero = dict(model_config=dict(bf16=True))", {"precision.dtype": "bf16"}),
    "old offload": (
        "zero = dict(model_config=dict(offload_config=dict(device='cpu')),"
        "optimizer_config=dict(cpu_offload=True))",
        offload("cpu"),
    ),
    "the key that is never read": (BATCH + "gradient_clipping = 2.0", {"optimizer.clip_norm": 0}),
    "a huge limit": (NEW + "clip_grad_norm = 1e30", {"optimizer.clip_norm": 0}),
    "zero no longer clips": (NEW + "zero = dict()\nclip_grad_norm = 1.0", {"optimizer.clip_norm": 0}),
    "zero once clipped": (OLD + "zero = dict()\nclip_grad_norm = 1.0", {"optimizer.clip_norm": 1}),
    "constants": (
        "LR = 3e-4 * 2\nWEIGHT_DECAY = 0.1\nTRAIN_ITERS = 50\nSEED = 3\nSEQ_LEN = 64",
        {"optimizer.name": "?", "optimizer.lr": 6e-4, "run.steps": 50, "run.seed": 3, "model.sequence": 64},
    ),
    "ColossalAI's Adam": (
        "from colossalai.nn.optimizer import HybridAdam\noptimizer = dict(type=HybridAdam, weight_decay=0.1)",
        {"optimizer.lr": 1e-3, "optimizer.decay_mode": "decoupled"},
    ),
    "scheduler": (
        "TRAIN_ITERS = 100\nLR = 1.0\n"
        "lr_scheduler = dict(type='LinearWarmupLR', total_steps=100, warmup_steps=9)",
        {"schedule.decay": "linear", "schedule.decay_end": 100, "schedule.hold": None},
    ),
    "scheduler by epoch": (
        "NUM_EPOCHS = 9\nLR = 1.0\nlr_scheduler = dict(type='CosineAnnealingLR', total_steps=NUM_EPOCHS)",
        {"schedule.decay": "cosine", "schedule.hold": "?"},
    ),
    "recompute": ("model = dict(use_activation_checkpointing=True)", {"recompute.mode": "full"}),
    "a checkpoint file": ("CHECKPOINT = 'last.pt'", {"recompute.mode": "none"}),
    "depth of 2.5d": (
        "DEPTH = 2\nparallel = dict(tensor=dict(size=8, mode='2.5d', depth=DEPTH))",
        {"model.layers": None, "parallel.tensor_mode": "2.5d"},
    ),
}


@pytest.mark.parametrize(("text", "expected"), CASES.values(), ids=CASES)
def test_a_config(text, expected):
    assert values(config(text), expected) == expected


@pytest.mark.parametrize(
    ("text", "severity", "code"),
    [
        (PIPELINE + "NUM_MICRO_BATCHES = 3", "error", "batch-not-divisible"),
        (NEW + BATCH, "warning", "legacy-clipping"),
        (NEW + BATCH + "clip_grad_norm = 1.0\ngradient_accumulation = 2", "warning", "legacy-clipping"),
        (BATCH + "clip_grad_nrom = 1.0", "warning", "unknown-setting"),
        (BATCH + "TOTAL_BATCH_SIZE = 8", "warning", "batch-conflict"),
    ],
)
def test_a_finding(text, severity, code):
    assert codes(config(text), severity) == [code]


@pytest.mark.parametrize(
    "value",
    ["None", "0", "-1", "'two'", "2.5", "[1]", "dict(a=1)", "dict(**f())", "f()", "True", "1e999", "10**400"],
)
def test_odd_values_never_raise(value):
    for line in (
        "parallel = {}",
        "parallel = dict(pipeline={})\nNUM_MICRO_BATCHES = 2",
        "parallel = dict(tensor=dict(size={}, mode='2d'))",
        "parallel = dict(tensor=dict(size=4, mode={}))",
        "parallel = dict(tensor=dict(size=8, mode='2.5d', depth={}))",
        "parallel = dict(pipeline=2)\nNUM_MICRO_BATCHES = {}",
        "fp16 = dict(mode={})",
        "fp16 = dict(mode=AMP_TYPE.APEX, opt_level={})",
        "zero = dict(model_config={0}, optimizer_config={0})",
        "optimizer = dict(type={0}, lr={0})",
        "lr_scheduler = dict(type='LinearWarmupLR', total_steps={})",
        *(
            f"{key} = {{}}"
            for key in ("fp16", "zero", "model", "optimizer", "lr_scheduler", "gradient_handler")
        ),
        *(f"{key} = {{}}" for key in ("BATCH_SIZE", "gradient_accumulation", "clip_grad_norm", "NUM_EPOCHS")),
    ):
        reading = config(OLD + BATCH + line.format(value))
        assert all(origin.inputs for origin in reading.origins.values() if origin.kind == "unknown")


def test_helpers_share_the_fate_of_what_they_feed_and_conventions_do_not_vanish():
    reading = config(
        """
        GPUS_PER_MODEL = 2
        BASE_RATE = 1e-4
        BATCH_SIZE = 8
        LEARNING_RATE = BASE_RATE * BATCH_SIZE
        WARMUP_EPOCHS = 3
        TAG = "a"
        LOG_PATH = f"logs/{TAG}-{WARMUP_EPOCHS}"
        parallel = dict(tensor=dict(size=GPUS_PER_MODEL, mode="1d"))
        """
    )
    keys = {setting.name: setting.keys for setting in reading.settings}
    assert (keys["GPUS_PER_MODEL"], keys["BASE_RATE"]) == (["parallel.tensor"], ["optimizer.lr"])
    assert (roles(reading)["WARMUP_EPOCHS"], roles(reading)["TAG"]) == ("training", "inert")
    assert codes(reading, "warning") == []


def test_a_given_global_batch_replaces_the_convention():
    reading = config(BATCH, given={"batch.global": "8"})
    assert values(reading, batch(1, 1, 8)) == batch(1, 1, 8)
    assert reading.native["config"]["BATCH_SIZE"] == 1


SCRIPT = """
import colossalai, torch
from colossalai.core import global_context as gpc
from colossalai.context import ParallelMode
from colossalai.nn.lr_scheduler import LinearWarmupLR
from colossalai.trainer import Trainer, hooks
from colossalai.utils import get_dataloader
from nets import Net, data

def main():
    args = colossalai.get_default_parser().parse_args()
    colossalai.launch_from_torch(config=args.config)
    model = Net()
    loader = get_dataloader(data, batch_size={size})
    optimizer = gpc.config.optimizer.pop("type")(model.parameters(), **gpc.config.optimizer)
    raw = LinearWarmupLR(optimizer, total_steps=100, warmup_steps=gpc.config.WARMUP_STEPS)
    engine, loader, _, wrapped = colossalai.initialize(model, optimizer, None, loader, lr_scheduler=raw)
    {loop}

if __name__ == "__main__":
    main()
"""
CONFIG = """
from torch.optim import AdamW
BATCH_SIZE = 32
gradient_accumulation = 2
WARMUP_STEPS = 10
LEARNING_RATE = 5.0
optimizer = dict(type=AdamW, lr=1e-3)
"""
LOOP = "for _ in range(200):\n        engine.step()\n        {}.step()"
FIT = "Trainer(engine).fit(loader, epochs=3, hooks=[hooks.LRSchedulerHook(wrapped, by_epoch={})])"
LAUNCH = "colossalai run --nproc_per_node 4 train.py --config configs/a.py"


def job(size="gpc.config.BATCH_SIZE", loop=None):
    script = SCRIPT.format(size=size, loop=loop or LOOP.format("wrapped"))
    return {"run.sh": LAUNCH, "train.py": script, "configs/a.py": CONFIG}


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (job(), batch(32, 2, 256) | {"optimizer.lr": 1e-3, "run.steps": 100, "schedule.decay_end": 100}),
        (job("gpc.config.BATCH_SIZE // gpc.data_parallel_size"), batch(8, 2, 64)),
        (job("gpc.config.BATCH_SIZE // gpc.get_world_size(ParallelMode.DATA)"), batch(8, 2, 64)),
        (job(loop=LOOP.format("raw")), {"schedule.decay_end": 49.5}),
        (job(loop=FIT.format(True)), {"run.epochs": 3, "schedule.hold": "?"}),
        (job(loop=FIT.format(False)), {"schedule.decay_end": 100, "schedule.hold": None}),
        (job(loop="train(engine, wrapped)"), {"schedule.decay": "?"}),
        ({"run.sh": LAUNCH, "configs/a.py": CONFIG}, batch(32, 2, 256) | {"schedule.decay": "?"}),
    ],
)
def test_a_launch_leads_to_the_script_and_its_config(files, expected):
    reading = read(files)
    assert (reading.dialect, values(reading, expected)) == ("colossalai-gpc", expected)


def test_a_constant_that_the_script_never_reads_is_inert():
    assert roles(read(job()))["LEARNING_RATE"] == "inert"


def test_a_script_alone_asks_for_its_config():
    files = dict(list(job().items())[1:])
    assert read(files, world_size=4).origins["batch.micro"].inputs == ("config",)
    assert read(files, world_size=4, given={"config": "configs/a.py"}).plan.batch.global_ == 256
    with pytest.raises(CfgxError, match="no such config"):
        read(files, given={"config": "b.py"})
