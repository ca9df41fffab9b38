"""Jobs to rescale."""

from cfgx.memory.hardware import parse_hardware
from cfgx.rescaling.rescale import rescale_job
from tests.jobs import read

SHAPE = (
    "--num-layers 8 --hidden-size 256 --num-attention-heads 8 --seq-length 128 --max-position-embeddings 128"
)
TRAINING = "--tokenizer-type NullTokenizer --vocab-size 1024 --mock-data --train-iters 100 --lr 1e-3 --bf16"
BOOSTER = """\
import argparse
import colossalai
from colossalai.booster import Booster
from colossalai.booster.plugin import LowLevelZeroPlugin
from colossalai.cluster import DistCoordinator
from colossalai.nn.optimizer import HybridAdam

parser = argparse.ArgumentParser()
parser.add_argument("--batch", type=int, default=8)
parser.add_argument("--accumulate", type=int, default=4)
args = parser.parse_args()
colossalai.launch_from_torch()
plugin = LowLevelZeroPlugin(stage=1, precision="bf16", max_norm=1.0)
booster = Booster(plugin=plugin)
model = build()
loader = plugin.prepare_dataloader(data, batch_size=args.batch)
optimizer = HybridAdam(model.parameters(), lr=1e-4 * DistCoordinator().world_size)
model, optimizer, _, loader, _ = booster.boost(model, optimizer, dataloader=loader)
batches = iter(loader)
for step in range(100):
    for _ in range(args.accumulate):
        booster.backward(model(next(batches)) / args.accumulate, optimizer)
    optimizer.step()
    optimizer.zero_grad()
"""
GPC = """\
from torch.optim import AdamW

BATCH_SIZE = 8
NUM_EPOCHS = 3
optimizer = dict(type=AdamW, lr=1e-3)
"""
ZERO = """\
{
  "train_micro_batch_size_per_gpu": 4,
  "gradient_clipping": 1.0,
  "bf16": {"enabled": true},
  "optimizer": {"type": "AdamW", "params": {"lr": 1e-3}},
  "zero_optimization": {"stage": 1}
}
"""


def megatron(
    flags="--micro-batch-size 2 --global-batch-size 64", launcher="torchrun --nproc_per_node 8", head=""
):
    lines = f"{launcher} \\\n  pretrain_gpt.py {SHAPE} \\\n  {TRAINING} \\\n  {flags}\n"
    return {"run.sh": f"{head}\nexport CUDA_DEVICE_MAX_CONNECTIONS=1\n{lines}"}


def rescaled(files, to, machine=None, **options):
    return rescale_job(read(files, **options), to, parse_hardware(**machine or {}))


def new_lines(files, outcome):
    """The lines that the edit brings."""
    return [
        line.strip(" \\")
        for path, text in sorted(outcome.texts.items())
        for line in text.splitlines()
        if line not in files[path].splitlines()
    ]
