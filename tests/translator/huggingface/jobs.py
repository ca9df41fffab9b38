"""Trainer jobs of each kind, small enough to hold in a test."""

import subprocess

from tests.jobs import read

AUTO = "auto"
BATCH = dict.fromkeys(
    (
        "train_batch_size",
        "train_micro_batch_size_per_gpu",
        "gradient_accumulation_steps",
        "gradient_clipping",
    ),
    AUTO,
)
BOTH_PRECISIONS = {"fp16": {"enabled": AUTO}, "bf16": {"enabled": AUTO}}
OPTIMIZER = {"type": "AdamW", "params": dict.fromkeys(("lr", "betas", "eps", "weight_decay"), AUTO)}
WARMUP = dict.fromkeys(("warmup_min_lr", "warmup_max_lr", "warmup_num_steps"), AUTO)
SCHEDULER = {"type": "WarmupDecayLR", "params": WARMUP | {"total_num_steps": AUTO}}
SIZES = ("reduce_bucket_size", "stage3_prefetch_bucket_size", "stage3_param_persistence_threshold")
ZERO_3 = {"zero_optimization": {"stage": 3, **dict.fromkeys(SIZES, AUTO)}}
ZERO_2 = {"zero_optimization": {"stage": 2}}
ALL_AUTO = BATCH | BOTH_PRECISIONS | ZERO_3 | {"optimizer": OPTIMIZER, "scheduler": SCHEDULER}
USUAL = "--per_device_train_batch_size 2 --gradient_accumulation_steps 4 --max_steps 200 --do_train"
ORDINARY = f"{USUAL} --learning_rate 1e-3 --weight_decay 0.1 --warmup_steps 10 --lr_scheduler_type cosine"


def job(flags, config=None, **files):
    """A torchrun launch on 4 ranks. A further file's name has `_` for its dot."""
    named = " --deepspeed ds.json" if config else ""
    texts = {"run.sh": f"torchrun --nproc_per_node 4 train.py {flags}{named}\n"}
    return (
        texts | ({"ds.json": config} if config else {}) | {n.replace("_", "."): t for n, t in files.items()}
    )


def accelerated(flags, yaml, options="", **files):
    line = f"accelerate launch --config_file accelerate.yaml {options} train.py {flags}\n"
    return job("", **files) | {"run.sh": line, "accelerate.yaml": f"num_processes: 4\n{yaml}"}


def launched(flags, config=None, **options):
    return read(job(flags, config), **options)


INLINE_DEEPSPEED = """distributed_type: DEEPSPEED
mixed_precision: bf16
deepspeed_config:
  zero_stage: 3
  offload_optimizer_device: cpu
"""
FSDP_1 = """distributed_type: FSDP
mixed_precision: bf16
fsdp_config:
  fsdp_sharding_strategy: SHARD_GRAD_OP
  fsdp_auto_wrap_policy: TRANSFORMER_BASED_WRAP
  fsdp_transformer_layer_cls_to_wrap: MistralDecoderLayer
  fsdp_activation_checkpointing: true
"""
SOURCES = {
    "zero-2": job(f"{ORDINARY} --bf16", BATCH | BOTH_PRECISIONS | ZERO_2),
    "all-auto": job(f"{ORDINARY} --fp16 --max_grad_norm 0.5", ALL_AUTO),
    "fsdp2": job(f"{ORDINARY} --bf16 --fsdp --gradient_checkpointing"),
    "fsdp2-fp16-offload": job(f"{ORDINARY} --fp16 --fsdp 'shard_grad_op offload'"),
    "mean-by-rank": job(f"{ORDINARY} --bf16 --average_tokens_across_devices false", BATCH | ZERO_2),
    "ddp-fp16": job(f"{ORDINARY} --fp16"),
    "old-spellings": job(
        f"{USUAL} --bf16 True --warmup_ratio 0.03 --evaluation_strategy no --fsdp 'full_shard auto_wrap'"
        " --fsdp_transformer_layer_cls_to_wrap OPTDecoderLayer --tf32 True --learning_rate 5e-4"
    ),
    "accelerate-deepspeed": accelerated(f"{ORDINARY} --bf16", INLINE_DEEPSPEED),
    "accelerate-fsdp1": accelerated(ORDINARY, FSDP_1),
}


def started(output, folder, **variables):
    """The words that bash gives torchrun from the program on, and the W&B project that it exports."""
    (folder / "launch.sh").write_text(output.files["launch.sh"])
    torchrun = folder / "torchrun"
    torchrun.write_text('#!/bin/bash\nprintf "%s\\0" "${WANDB_PROJECT:-}" "$@"\n')
    torchrun.chmod(0o755)
    variables["PATH"] = f"{folder}:/usr/bin:/bin"
    done = subprocess.run(["bash", "launch.sh"], cwd=folder, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    project, *words = done.stdout.replace(f"{folder}/", "").removesuffix("\0").split("\0")
    return words[next(at for at, word in enumerate(words) if word.endswith(".py")) :], project
