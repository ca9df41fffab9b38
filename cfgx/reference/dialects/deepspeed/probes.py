"""Small DeepSpeed jobs, from which the reference learns what each key stands for."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

from cfgx.reference.probes import PEAK_RATE, TOTAL_STEPS, WARMUP_STEPS, ProbeJob
from cfgx.reference.sweep import candidates, sample
from cfgx.schemas.keys import schema

_ADAM = {"lr": 1e-3, "betas": [0.9, 0.95], "eps": 1e-6, "weight_decay": 0.1}
_OFFLOADED = {"zero_optimization": {"stage": 2, "offload_optimizer": {"device": "cpu"}}}
_WARMUP = {"warmup_num_steps": 20, "warmup_type": "linear"}
_RATES = {"warmup_min_lr": 1e-5, "warmup_max_lr": 1e-3}


def job(**config: Any) -> ProbeJob:
    return ProbeJob(
        "deepspeed", {"ds_config.json": json.dumps({"train_micro_batch_size_per_gpu": 2, **config})}
    )


PROBES = (
    job(
        train_batch_size=64,
        gradient_accumulation_steps=4,
        gradient_clipping=0.5,
        bf16={"enabled": True},
        **_OFFLOADED,
        optimizer={"type": "AdamW", "params": _ADAM},
        scheduler={
            "type": "WarmupCosineLR",
            "params": {**_WARMUP, "total_num_steps": 100, "cos_min_ratio": 0.1, "warmup_min_ratio": 0.01},
        },
    ),
    job(
        fp16={"enabled": True, "initial_scale_power": 12, "min_loss_scale": 2, "loss_scale_window": 500},
        zero_optimization={
            "stage": 3,
            "offload_optimizer": {"device": "nvme", "nvme_path": "swap", "ratio": 0.5},
            "offload_param": {"device": "cpu"},
        },
        optimizer={"type": "Adam", "params": {**_ADAM, "adam_w_mode": False}},
        scheduler={"type": "WarmupDecayLR", "params": {**_WARMUP, **_RATES, "total_num_steps": 100}},
    ),
    job(
        torch_autocast={"enabled": True, "dtype": "bfloat16"},
        tensor_parallel={"autotp_size": 2},
        optimizer={"type": "Lamb", "params": _ADAM},
        scheduler={"type": "WarmupLR", "params": {**_WARMUP, **_RATES}},
    ),
    job(
        fp16={"enabled": True, "loss_scale": 128},
        zero_optimization={"stage": 2, "cpu_offload": True},
        optimizer={"type": "Lion", "params": {"lr": 1e-4, "betas": [0.9, 0.99], "weight_decay": 0.1}},
    ),
)

PLAINEST = job(fp16={"enabled": True}, optimizer={"type": "Adam"})
SCHEDULERS = {
    shape: (
        f"DeepSpeed {name}",
        job(
            optimizer={"type": "AdamW", "params": {"lr": PEAK_RATE}},
            scheduler={
                "type": name,
                "params": {"warmup_num_steps": WARMUP_STEPS, "total_num_steps": TOTAL_STEPS},
            },
        ),
    )
    for shape, name in (("cosine", "WarmupCosineLR"), ("linear", "WarmupDecayLR"))
}


def sweep() -> Iterator[ProbeJob]:
    table = schema("deepspeed")
    for section in ("optimizer", "scheduler"):
        for kind in table.children(f"{section}.params"):
            required = {key.dest: 2 for key in table.children(kind.name) if "required" in key.marks}
            built = {"optimizer": {"type": "AdamW"}, section: {"type": kind.dest, "params": required}}
            yield job(**built)
    for key in candidates("deepspeed"):
        if ".params." in key.name or key.until:
            continue
        config: dict[str, Any] = {"fp16": {"enabled": True}, "zero_optimization": {"stage": 3}}
        *sections, leaf = key.name.split(".")
        holder = config
        for section in sections:
            holder = holder.setdefault(section, {})
        holder[leaf] = sample(key)
        yield job(**config)
