"""One more probe for each key that may feed the Plan: a plain job, with that key stated."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

from cfgx.reference import probes
from cfgx.reference.probes import Probe
from cfgx.schemas.keys import Key, schema

_OUTSIDE_THE_PLAN = (
    "checkpoint",
    "logging",
    "eval",
    "inference",
    "kernel",
    "communication",
    "runtime",
    "data",
)
_PLUGIN = "TorchDDPPlugin()"
_SAMPLES: dict[str, Any] = {"bool": True, "int": 2, "float": 0.5}


def sweep() -> Iterator[Probe]:
    for key in _candidates("megatron"):
        length = "" if "samples" in key.name else "--train-iters 100"
        flags = f"{probes.MEGATRON_BASE} {length} --fp16 {_flag(key)}"
        yield probes.megatron(flags, key.until or "latest")
    for key in _candidates("huggingface"):
        if "." not in key.name:
            probe = probes.trainer(f"--max_steps 100 --{key.name} {_sample(key)}")
            yield probe._replace(dialect=f"huggingface@{key.until or 'latest'}")
    for key in _candidates("paddle"):
        program = next((name for name in ("ernie", "gpt") if key.releases == (name,)), None)
        if program:
            yield probes.paddle(
                f"--model_type {program} --micro_batch_size 2 --max_lr 1e-3 {_flag(key)}",
                "run_pretrain_static.py",
            )
        else:
            probe = probes.paddle(f"--per_device_train_batch_size 2 --max_steps 100 {_flag(key)}")
            yield probe._replace(dialect=f"paddle@{key.until or 'latest'}")
    yield from _deepspeed()
    for key in _candidates("colossalai-gpc"):
        if "." not in key.name:
            yield probes.gpc(f"BATCH_SIZE = 8\n{key.name} = {_sample(key)!r}\n")
    yield from _classes()


def _candidates(table: str) -> Iterator[Key]:
    for key in schema(table):
        may_feed = key.topic not in _OUTSIDE_THE_PLAN or "seq" in key.name.lower()
        if may_feed and key.affects != "neither" and _sample(key) is not None:
            yield key


def _sample(key: Key) -> Any:
    others = [choice for choice in key.choices if choice not in (None, key.default)]
    return others[0] if others else _SAMPLES.get(key.type.partition("|")[0])


def _flag(key: Key) -> str:
    return key.name if key.nargs == 0 else f"{key.name} {_sample(key)}"


def _deepspeed() -> Iterator[Probe]:
    table = schema("deepspeed")
    for section in ("optimizer", "scheduler"):
        for kind in table.children(f"{section}.params"):
            required = {key.dest: 2 for key in table.children(kind.name) if "required" in key.marks}
            built = {"optimizer": {"type": "AdamW"}, section: {"type": kind.dest, "params": required}}
            yield probes.deepspeed(**built)
    for key in _candidates("deepspeed"):
        if ".params." in key.name or key.until:
            continue
        config: dict[str, Any] = {"fp16": {"enabled": True}, "zero_optimization": {"stage": 3}}
        *sections, leaf = key.name.split(".")
        holder = config
        for section in sections:
            holder = holder.setdefault(section, {})
        holder[leaf] = _sample(key)
        yield probes.deepspeed(**config)


def _classes() -> Iterator[Probe]:
    """A reader records the defaults of a call too, so one call stands for all of its arguments."""
    packages = {"optimizer": "colossalai.nn.optimizer.", "schedule": "colossalai.nn.lr_scheduler."}
    for name in ("colossalai", "torch"):
        table = schema(name)
        for key in table:
            if key.type != "callable" or key.topic not in packages or key.until:
                continue
            required = [each for each in table.arguments(key.name)[1:] if "required" in each.marks]
            rest = "".join(f", {each.dest}={_argument(each)}" for each in required)
            callee = packages[key.topic] * (name == "colossalai") + key.name
            if key.topic == "optimizer":
                yield probes.booster(_PLUGIN, f"{callee}(model.parameters(){rest})")
            else:
                yield probes.booster(_PLUGIN, scheduler=f"{callee}(optimizer{rest})")


def _argument(key: Key) -> str:
    return json.dumps([20, 40] if key.type == "list" else 0.5 if key.type == "float" else 100)
