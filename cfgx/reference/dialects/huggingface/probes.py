"""Small Trainer jobs, from which the reference learns what each key stands for."""

from __future__ import annotations

import json
from collections.abc import Iterator

from cfgx.reference.probes import PEAK_RATE, TOTAL_STEPS, WARMUP_STEPS, WORLD, ProbeJob
from cfgx.reference.sweep import candidates, sample

_TRAINER = (
    "--per_device_train_batch_size 2 --gradient_accumulation_steps 4 --learning_rate 1e-3 --adam_beta1 0.9 "
    "--adam_beta2 0.95 --adam_epsilon 1e-6 --weight_decay 0.1 --max_grad_norm 0.5 --seed 7"
)
_AUTO = dict.fromkeys(
    ("train_micro_batch_size_per_gpu", "gradient_accumulation_steps", "gradient_clipping"), "auto"
)


def job(flags: str, beside: dict[str, str] | None = None) -> ProbeJob:
    launch = f"torchrun --nproc_per_node {WORLD} train.py --output_dir out --do_train {flags}\n"
    return ProbeJob("huggingface", {"run.sh": launch, **(beside or {})})


PROBES = (
    job(
        f"{_TRAINER} --max_steps 100 --bf16 --gradient_checkpointing --lr_scheduler_type cosine "
        "--warmup_steps 20 --optim adamw_torch --fsdp full_shard"
    ),
    job(
        f"{_TRAINER} --num_train_epochs 3 --fp16 --lr_scheduler_type constant --deepspeed ds.json",
        {"ds.json": json.dumps({**_AUTO, "fp16": {"enabled": "auto"}, "zero_optimization": {"stage": 2}})},
    ),
    job(
        f"{_TRAINER} --max_steps 100 --lr_scheduler_type polynomial "
        """--lr_scheduler_kwargs '{"lr_end": 1e-5, "power": 2.0}'"""
    ),
    job(
        f"{_TRAINER} --max_steps 100 --lr_scheduler_type cosine_with_min_lr "
        """--lr_scheduler_kwargs '{"min_lr": 1e-5}'"""
    ),
)

PLAINEST = job("--fp16 --max_steps 100")
_SHORT_RUN = f"--learning_rate {PEAK_RATE} --max_steps {TOTAL_STEPS} --warmup_steps {WARMUP_STEPS}"
SCHEDULERS = {
    shape: (f"Transformers {shape}", job(f"{_SHORT_RUN} --lr_scheduler_type {shape}"))
    for shape in ("cosine", "linear")
}


def sweep() -> Iterator[ProbeJob]:
    for key in candidates("huggingface"):
        if "." not in key.name:
            probe = job(f"--max_steps 100 --{key.name} {sample(key)}")
            yield probe._replace(dialect=f"huggingface@{key.until or 'latest'}")
