"""Small Paddle jobs, from which the reference learns what each key stands for."""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.reference.probes import ProbeJob
from cfgx.reference.sweep import candidates, sample_flag

_TRAINER = (
    "--per_device_train_batch_size 2 --gradient_accumulation_steps 4 --learning_rate 1e-3 --adam_beta1 0.9 "
    "--adam_beta2 0.95 --adam_epsilon 1e-6 --weight_decay 0.1 --max_grad_norm 0.5 --seed 7"
)


def job(flags: str, program: str = "run_finetune.py") -> ProbeJob:
    launch = f"python -m paddle.distributed.launch --gpus 0,1,2,3,4,5,6,7 {program} {flags}\n"
    return ProbeJob("paddle", {"run.sh": launch})


PROBES = (
    job(
        f"{_TRAINER} --max_steps 100 --bf16 true --fp16_opt_level O2 --recompute true --warmup_steps 20 "
        "--lr_scheduler_type cosine --sharding 'stage2 offload'"
    ),
    job(
        f"{_TRAINER} --num_train_epochs 3 --fp16 true --scale_loss 4096 --tensor_parallel_degree 2 "
        "--pipeline_parallel_degree 2 --virtual_pp_degree 2 --sequence_parallel true"
    ),
    job(
        "--model_type ernie --micro_batch_size 2 --global_batch_size 64 --dp_degree 8 --max_lr 1e-3 "
        "--min_lr 1e-5 --max_steps 100 --decay_steps 90 --warmup_rate 0.1 --grad_clip 0.5 --use_amp true "
        "--use_recompute true --weight_decay 0.1 --max_seq_len 256",
        "run_pretrain_static.py",
    ),
)

PLAINEST = job("--per_device_train_batch_size 2 --fp16 true --max_steps 100")


def sweep() -> Iterator[ProbeJob]:
    for key in candidates("paddle"):
        program = next((name for name in ("ernie", "gpt") if key.releases == (name,)), None)
        if program:
            yield job(
                f"--model_type {program} --micro_batch_size 2 --max_lr 1e-3 {sample_flag(key)}",
                "run_pretrain_static.py",
            )
        else:
            probe = job(f"--per_device_train_batch_size 2 --max_steps 100 {sample_flag(key)}")
            yield probe._replace(dialect=f"paddle@{key.until or 'latest'}")
