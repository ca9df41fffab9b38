"""Small jobs that the reference reads and converts, to learn from the translator what each key stands for."""

from __future__ import annotations

import json
from typing import Any, NamedTuple

from cfgx.base.files import Files
from cfgx.translator.read import read_job
from cfgx.translator.reading import Reading

WORLD = 8


class Probe(NamedTuple):
    dialect: str
    """With a release, where one matters."""
    files: dict[str, str]
    """The first is the one that is read."""

    def read(self) -> Reading:
        files = Files(self.files, disk=False)
        return read_job(next(iter(self.files)), files, dialect=self.dialect, world_size=WORLD)


def megatron(flags: str, release: str = "latest", beside: dict[str, str] | None = None) -> Probe:
    shape = "--num-layers 8 --hidden-size 512 --num-attention-heads 8"
    lengths = "--seq-length 256 --max-position-embeddings 256 --vocab-size 1024"
    launch = f"torchrun --nproc_per_node {WORLD} pretrain_gpt.py {shape} {lengths} {flags}\n"
    return Probe(f"megatron@{release}", {"run.sh": launch, **(beside or {})})


def deepspeed(**config: Any) -> Probe:
    return Probe("deepspeed", {"ds_config.json": json.dumps({"train_micro_batch_size_per_gpu": 2, **config})})


_BOOSTER = """\
import colossalai
import deepspeed
import torch
import transformers
from colossalai.booster import Booster
from colossalai.booster.plugin import {plugin_class}
from colossalai.nn import lr_scheduler
from colossalai.nn.optimizer import CPUAdam, FusedAdam, HybridAdam
from my_job import dataset, model

colossalai.launch_from_torch({launch})
plugin = {plugin}
booster = Booster(plugin=plugin{booster})
optimizer = {optimizer}
scheduler = {scheduler}
loader = plugin.prepare_dataloader(dataset, batch_size=8)
model, optimizer, _, loader, scheduler = booster.boost(model, optimizer, None, loader, scheduler)
for batch in loader:
    {backward}
    optimizer.step()
    scheduler.step()
    optimizer.zero_grad()
"""


def booster(
    plugin: str,
    optimizer: str = "HybridAdam(model.parameters())",
    scheduler: str = "lr_scheduler.CosineAnnealingWarmupLR(optimizer, 100, warmup_steps=20, eta_min=1e-5)",
    **arguments: str,
) -> Probe:
    parts = {"launch": "", "booster": "", "plugin_class": plugin.partition("(")[0], **arguments}
    backward = "booster.backward(model(**batch).loss, optimizer)"
    if "pp_size=2" in plugin:
        backward = "booster.execute_pipeline(iter([batch]), model, model.loss, optimizer)"
    script = _BOOSTER.format(
        plugin=plugin, optimizer=optimizer, scheduler=scheduler, backward=backward, **parts
    )
    return Probe("colossalai", {"train.py": script})


def gpc(config: str) -> Probe:
    imports = "import torch\nfrom colossalai.legacy.amp import AMP_TYPE\nfrom my_job import build\n"
    return Probe("colossalai-gpc", {"config.py": imports + config})


def trainer(flags: str, beside: dict[str, str] | None = None) -> Probe:
    launch = f"torchrun --nproc_per_node {WORLD} train.py --output_dir out --do_train {flags}\n"
    return Probe("huggingface", {"run.sh": launch, **(beside or {})})


def paddle(flags: str, program: str = "run_finetune.py") -> Probe:
    launch = f"python -m paddle.distributed.launch --gpus 0,1,2,3,4,5,6,7 {program} {flags}\n"
    return Probe("paddle", {"run.sh": launch})


MEGATRON_BASE = "--micro-batch-size 2 --global-batch-size 64 --lr 1e-3"
_ADAM = {"lr": 1e-3, "betas": [0.9, 0.95], "eps": 1e-6, "weight_decay": 0.1}
_ADAM_CALL = "(model.parameters(), lr=1e-3, betas=(0.9, 0.95), eps=1e-6, weight_decay=0.1)"
_OFFLOADED = {"zero_optimization": {"stage": 2, "offload_optimizer": {"device": "cpu"}}}
_WARMUP = {"warmup_num_steps": 20, "warmup_type": "linear"}
_RATES = {"warmup_min_lr": 1e-5, "warmup_max_lr": 1e-3}
_SCALER = "initial_scale=4096, min_scale=2, growth_interval=500, hysteresis=3"
_GPC_ADAM = "optimizer = dict(type=torch.optim.AdamW, lr=1e-3, betas=(0.9, 0.95), eps=1e-6, weight_decay=0.1)"
_TRAINER = (
    "--per_device_train_batch_size 2 --gradient_accumulation_steps 4 --learning_rate 1e-3 --adam_beta1 0.9 "
    "--adam_beta2 0.95 --adam_epsilon 1e-6 --weight_decay 0.1 --max_grad_norm 0.5 --seed 7"
)
_AUTO = dict.fromkeys(
    ("train_micro_batch_size_per_gpu", "gradient_accumulation_steps", "gradient_clipping"), "auto"
)

# The plainest job of each dialect comes first, since the first spelling of a concept is the one shown first.
PROBES = (
    megatron(
        f"{MEGATRON_BASE} --train-iters 100 --bf16 --use-distributed-optimizer --clip-grad 0.5 "
        "--weight-decay 0.1 --adam-beta1 0.9 --adam-beta2 0.95 --adam-eps 1e-6 --optimizer adam --seed 7 "
        "--lr-decay-style cosine --lr-warmup-iters 20 --lr-warmup-init 1e-6 --lr-decay-iters 90 "
        "--min-lr 1e-5 "
        "--recompute-granularity full --recompute-method uniform --recompute-num-layers 1"
    ),
    megatron(
        f"{MEGATRON_BASE} --train-iters 100 --fp16 --initial-loss-scale 4096 --min-loss-scale 2 "
        "--hysteresis 3 --loss-scale-window 500 --tensor-model-parallel-size 2 "
        "--pipeline-model-parallel-size 2 --sequence-parallel --num-layers-per-virtual-pipeline-stage 2 "
        "--lr-warmup-fraction 0.1"
    ),
    megatron(
        f"{MEGATRON_BASE} --train-samples 6400 --lr-warmup-samples 640 --lr-decay-samples 5120 --bf16 "
        "--context-parallel-size 2 --position-embedding-type rope --rotary-base 10000 --swiglu "
        "--normalization RMSNorm --use-distributed-optimizer --optimizer-cpu-offload "
        "--use-precision-aware-optimizer --optimizer-offload-fraction 0.5 "
        "--group-query-attention --num-query-groups 4"
    ),
    megatron(
        f"{MEGATRON_BASE} --train-iters 100 --bf16 --num-experts 4 --moe-router-topk 2 "
        "--expert-model-parallel-size 2 --optimizer sgd --sgd-momentum 0.8 --fp8-format hybrid"
    ),
    megatron(f"{MEGATRON_BASE} --train-iters 100 --fp16 --loss-scale 128"),
    megatron(f"{MEGATRON_BASE} --train-iters 100 --bf16 --use-megatron-fsdp --ckpt-format fsdp_dtensor"),
    megatron(
        f"{MEGATRON_BASE} --train-iters 100 --fp16 --deepspeed --deepspeed_config ds.json --zero-stage 2 "
        "--no-pipeline-parallel --cpu-optimizer --checkpoint-activations "
        "--deepspeed-activation-checkpointing",
        "mds",
        {"ds.json": json.dumps({"train_batch_size": 64, "fp16": {"enabled": True}, **_OFFLOADED})},
    ),
    deepspeed(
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
    deepspeed(
        fp16={"enabled": True, "initial_scale_power": 12, "min_loss_scale": 2, "loss_scale_window": 500},
        zero_optimization={
            "stage": 3,
            "offload_optimizer": {"device": "nvme", "nvme_path": "swap", "ratio": 0.5},
            "offload_param": {"device": "cpu"},
        },
        optimizer={"type": "Adam", "params": {**_ADAM, "adam_w_mode": False}},
        scheduler={"type": "WarmupDecayLR", "params": {**_WARMUP, **_RATES, "total_num_steps": 100}},
    ),
    deepspeed(
        torch_autocast={"enabled": True, "dtype": "bfloat16"},
        tensor_parallel={"autotp_size": 2},
        optimizer={"type": "Lamb", "params": _ADAM},
        scheduler={"type": "WarmupLR", "params": {**_WARMUP, **_RATES}},
    ),
    deepspeed(
        fp16={"enabled": True, "loss_scale": 128},
        zero_optimization={"stage": 2, "cpu_offload": True},
        optimizer={"type": "Lion", "params": {"lr": 1e-4, "betas": [0.9, 0.99], "weight_decay": 0.1}},
    ),
    booster(
        f"LowLevelZeroPlugin(stage=2, precision='fp16', max_norm=0.5, cpu_offload=True, {_SCALER})",
        f"HybridAdam{_ADAM_CALL}",
        launch="seed=7",
    ),
    booster(
        "GeminiPlugin(precision='fp16', max_norm=0.5, placement_policy='static', shard_param_frac=1.0, "
        f"offload_optim_frac=1.0, offload_param_frac=1.0, {_SCALER})",
        f"CPUAdam{_ADAM_CALL}",
        "lr_scheduler.LinearWarmupLR(optimizer, 100, warmup_steps=20)",
    ),
    booster(
        "HybridParallelPlugin(tp_size=2, pp_size=2, zero_stage=1, precision='fp16', max_norm=0.5, "
        "num_microbatches=4, pp_style='interleaved', num_model_chunks=2, enable_sequence_parallelism=True, "
        f"{_SCALER})",
        f"FusedAdam{_ADAM_CALL}",
        "lr_scheduler.PolynomialWarmupLR(optimizer, 100, warmup_steps=20, end_lr=1e-5, power=2.0)",
    ),
    booster("HybridParallelPlugin(tp_size=1, pp_size=2, microbatch_size=2)"),
    booster(
        "MoeHybridParallelPlugin(tp_size=1, pp_size=2, ep_size=2, zero_stage=1, precision='bf16', "
        "max_norm=0.5, microbatch_size=2, use_fp8=True)",
        f"torch.optim.AdamW{_ADAM_CALL}",
        "lr_scheduler.CosineAnnealingLR(optimizer, 100, eta_min=1e-5)",
    ),
    booster(
        "TorchDDPPlugin()",
        f"torch.optim.Adam{_ADAM_CALL}",
        "torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max=100, eta_min=1e-5)",
        booster=", mixed_precision='fp16'",
    ),
    gpc(
        "BATCH_SIZE = 2\ngradient_accumulation = 4\nclip_grad_norm = 0.5\nTRAIN_ITERS = 100\nSEED = 7\n"
        f"fp16 = dict(mode=AMP_TYPE.NAIVE, {_SCALER})\n{_GPC_ADAM}\nSEQ_LEN = 256\n"
        "model = dict(type=build, checkpoint=True)\n"
    ),
    gpc(
        "BATCH_SIZE = 8\nNUM_MICRO_BATCHES = 4\nNUM_EPOCHS = 3\nLEARNING_RATE = 1e-3\nWEIGHT_DECAY = 0.1\n"
        "parallel = dict(pipeline=2, tensor=dict(size=2, mode='1d'))\nCHECKPOINT = True\nSEQ_LENGTH = 256\n"
        "clip_grad_norm = 0.5\nNUM_LAYERS = 8\nHIDDEN_SIZE = 512\nNUM_HEADS = 8\nVOCAB_SIZE = 1024\n"
        "fp16 = dict(mode=AMP_TYPE.TORCH, init_scale=4096)\n"
    ),
    gpc(
        "BATCH_SIZE = 2\nLR = 1e-3\nMOMENTUM = 0.8\nDEPTH = 8\nNUM_ATTENTION_HEADS = 8\n"
        "zero = dict(model_config=dict(shard_strategy=build(), tensor_placement_policy='cpu'), "
        f"optimizer_config=dict({_SCALER}))\n"
    ),
    trainer(
        f"{_TRAINER} --max_steps 100 --bf16 --gradient_checkpointing --lr_scheduler_type cosine "
        "--warmup_steps 20 --optim adamw_torch --fsdp full_shard"
    ),
    trainer(
        f"{_TRAINER} --num_train_epochs 3 --fp16 --lr_scheduler_type constant --deepspeed ds.json",
        {"ds.json": json.dumps({**_AUTO, "fp16": {"enabled": "auto"}, "zero_optimization": {"stage": 2}})},
    ),
    trainer(
        f"{_TRAINER} --max_steps 100 --lr_scheduler_type polynomial "
        """--lr_scheduler_kwargs '{"lr_end": 1e-5, "power": 2.0}'"""
    ),
    trainer(
        f"{_TRAINER} --max_steps 100 --lr_scheduler_type cosine_with_min_lr "
        """--lr_scheduler_kwargs '{"min_lr": 1e-5}'"""
    ),
    paddle(
        f"{_TRAINER} --max_steps 100 --bf16 true --fp16_opt_level O2 --recompute true --warmup_steps 20 "
        "--lr_scheduler_type cosine --sharding 'stage2 offload'"
    ),
    paddle(
        f"{_TRAINER} --num_train_epochs 3 --fp16 true --scale_loss 4096 --tensor_parallel_degree 2 "
        "--pipeline_parallel_degree 2 --virtual_pp_degree 2 --sequence_parallel true"
    ),
    paddle(
        "--model_type ernie --micro_batch_size 2 --global_batch_size 64 --dp_degree 8 --max_lr 1e-3 "
        "--min_lr 1e-5 --max_steps 100 --decay_steps 90 --warmup_rate 0.1 --grad_clip 0.5 --use_amp true "
        "--use_recompute true --weight_decay 0.1 --max_seq_len 256",
        "run_pretrain_static.py",
    ),
)
