"""A Booster script with parts to swap, and ways to look at its reading."""

import textwrap

from cfgx.base.files import Files
from cfgx.translator.read import read_job

HEAD = """
import argparse, colossalai, torch, transformers
from colossalai.booster import Booster
from colossalai.booster.plugin import (GeminiPlugin, HybridParallelPlugin, LowLevelZeroPlugin,
    MoeHybridParallelPlugin, TorchDDPPlugin, TorchFSDPPlugin)
from colossalai.nn.lr_scheduler import CosineAnnealingLR
from colossalai.nn.optimizer import HybridAdam
from tqdm import tqdm
parser = argparse.ArgumentParser()
parser.add_argument("--plugin", required=True)
parser.add_argument("--batch", type=int, default=8)
parser.add_argument("--max_steps", type=int, default=400)
args = parser.parse_args()
colossalai.launch_from_torch(seed=3)
model = transformers.AutoModelForCausalLM.from_pretrained("model")
optimizer = HybridAdam(model.parameters(), lr=1e-4)
scheduler = CosineAnnealingLR(optimizer, 1000)
"""
BOOST = """
booster = Booster(plugin=plugin{booster})
loader = plugin.prepare_dataloader(data, batch_size=args.batch)
model, optimizer, _, loader, scheduler = booster.boost(model, optimizer, None, loader, scheduler)
"""
PLAIN = """
for epoch in range(3):
    for batch in tqdm(loader):
        booster.backward(model(**batch).loss, optimizer)
        optimizer.step()
        scheduler.step()
"""
PIPED = """
for _ in range(50):
    if booster.plugin.pp_size > 1:
        booster.execute_pipeline(iter(loader), model, lambda out, _: out.loss, optimizer)
    else:
        booster.backward(model(**next(loader)).loss, optimizer)
    optimizer.step()
    scheduler.step()
"""
UNKNOWN = "?"


def script(plugin="TorchDDPPlugin()", loop=PLAIN, booster="", before=""):
    return f"{HEAD}{before}\nplugin = {plugin}\n{BOOST.format(booster=booster)}{textwrap.dedent(loop)}"


def read(text, *, path="train.py", beside=None, world_size=8, **options):
    files = Files({"train.py": text, **(beside or {})}, disk=False)
    return read_job(path, files, world_size=world_size, **options)


def values(reading, expected):
    return {key: UNKNOWN if reading.is_unknown(key) else reading.plan.get(key) for key in expected}


def roles(reading, role):
    return {setting.name for setting in reading.settings if setting.role == role}


def problems(reading):
    return [finding.code for finding in reading.findings if finding.severity != "info"]


def gated(gate, divisor="/ 4", tail="", head=""):
    return f"""
        {head}
        for step, batch in enumerate(loader):
            booster.backward(model(**batch).loss {divisor}, optimizer)
            {"seen += 1" if head else ""}
            if {gate}:
                optimizer.step()
                {"" if tail else "scheduler.step()"}
                {"seen = 0" if head else ""}
            {tail}
    """
