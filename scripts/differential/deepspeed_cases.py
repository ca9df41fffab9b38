"""Random DeepSpeed configs: a plausible one, then up to two random faults, many of them harmless.

Left out is what needs hardware or a service to start: NVMe at stage 3, and monitors that are switched on.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from random import Random
from typing import Any

from scripts.differential.harness import Case, Suite

Config = dict[str, Any]
SWITCH = (True, False)
SIZE = (2e8, 5e5, 10000, 50000000, "auto")
ODD_VALUES = (0, 1, -1, 3, 7, 0.5, 2.5, 4.0, True, False, None, "2", "true", "off", "1e5", "gpu", [], {}, [1])
TOP = {
    "gradient_clipping": (0, 0.5, 1.0),
    "steps_per_print": (10, 2000),
    "wall_clock_breakdown": SWITCH,
    "zero_allow_untested_optimizer": SWITCH,
    "zero_force_ds_cpu_optimizer": SWITCH,
    "prescale_gradients": (False, False, True),
    "gradient_predivide_factor": (1.0, 1, 2.0),
    "communication_data_type": ("fp32", "fp16", "bf16"),
    "dump_state": (False,),
    "dataloader_drop_last": SWITCH,
    "activation_checkpointing": ({"partition_activations": True, "cpu_checkpointing": False},),
    "flops_profiler": ({"enabled": False, "profile_step": 5},),
    "tensorboard": ({"job_name": "run", "output_path": "logs"},),
    "wandb": ({"project": "run", "team": None},),
    "csv_monitor": ({"enabled": False, "job_name": "run"},),
    "comms_logger": ({"enabled": False, "verbose": False, "prof_ops": ["all_reduce"]},),
    "checkpoint": ({"tag_validation": "warn"}, {"use_node_local_storage": False}),
    "aio": ({"block_size": 262144, "queue_depth": 32},),
}
FP16 = {
    "loss_scale": (0, 0, 128),
    "initial_scale_power": (8, 16),
    "loss_scale_window": (500, 1000),
    "hysteresis": (1, 2),
    "min_loss_scale": (1, 2),
    "auto_cast": SWITCH,
    "consecutive_hysteresis": SWITCH,
}
ZERO = {
    "overlap_comm": SWITCH,
    "contiguous_gradients": SWITCH,
    "reduce_scatter": SWITCH,
    "allgather_partitions": SWITCH,
    "round_robin_gradients": SWITCH,
    "allgather_bucket_size": SIZE,
    "sub_group_size": (1e9, 1e6),
    "stage3_prefetch_bucket_size": SIZE,
    "stage3_param_persistence_threshold": SIZE,
    "stage3_max_live_parameters": SIZE,
    "max_reuse_distance": SIZE,
    "stage3_gather_16bit_weights_on_model_save": SWITCH,
    "ignore_unused_parameters": SWITCH,
}
ADAM = {"betas": ([0.9, 0.95],), "eps": (1e-8,), "weight_decay": (0, 0.1), "torch_adam": SWITCH}
OPTIMIZERS = (
    *((name, ADAM) for name in ("Adam", "AdamW", "AdamW", "adamw", "ADAM")),
    ("Adam", {**ADAM, "adam_w_mode": SWITCH}),
    ("Adagrad", {"weight_decay": (0.1,), "eps": (1e-10,)}),
    ("Lion", {"betas": ([0.9, 0.99],), "weight_decay": (0.1,)}),
    ("SGD", {"momentum": (0.9,), "weight_decay": (0.1,)}),
    ("RMSprop", {"alpha": (0.9,)}),
)
WARMUP = {"warmup_num_steps": (1, 100), "warmup_type": ("log", "linear")}
RATES = {"warmup_min_lr": (0, 1e-6), "warmup_max_lr": (1e-4,)}
SCHEDULERS = (
    ("WarmupLR", {}, WARMUP | RATES),
    ("WarmupDecayLR", {"total_num_steps": 5000}, WARMUP | RATES),
    ("WarmupCosineLR", {"total_num_steps": 5000}, WARMUP | {"cos_min_ratio": (0.1,)}),
    ("OneCycle", {"cycle_min_lr": 1e-5, "cycle_max_lr": 1e-3}, {"cycle_first_step_size": (100,)}),
    ("LRRangeTest", {}, {"lr_range_test_step_size": (100,), "lr_range_test_min_lr": (1e-5,)}),
)
# Keys of other releases, other sections and other programs, and settings that exclude others.
ADDITIONS = {
    "amp": ({"enabled": False},),
    "sparse_gradients": SWITCH,
    "curriculum_learning": ({"enabled": False},),
    "fp32_allreduce": SWITCH,
    "gradient_allreduce_op": ("sum", "mean", "max"),
    "bf16.enabled": (True,),
    "bf16.loss_scale": (0,),
    "bf16.bf16_master_weights_and_grads": (True,),
    "bf16.bf16_optimizer_states": (True,),
    "bfloat16.enabled": SWITCH,
    "fp16.enabled": (True,),
    "fp16.opt_level": ("O2",),
    "fp16.fp16_master_weights_and_grads": SWITCH,
    "data_types.grad_accum_dtype": ("fp32", "bf16", "fp16", "fp64"),
    "zero_optimization.cpu_offload": SWITCH,
    "zero_optimization.cpu_offload_params": SWITCH,
    "zero_optimization.stage3_gather_fp16_weights_on_model_save": SWITCH,
    "zero_optimization.mics_shard_size": (-1,),
    "zero_optimization.legacy_stage1": SWITCH,
    "zero_optimization.compute_grad_norm": SWITCH,
    "zero_optimization.zero_hpz_partition_size": (1, 2, 3),
    "zero_optimization.offload_optimizer.ratio": (0.5, 1.0, 1.5),
    "optimizer.type": ("sgd", "FusedAdam", "OneBitAdam", "Lamb", "Adamax", "CPUAdam", "Adam"),
    "optimizer.params.max_grad_norm": (1.0,),
    "optimizer.params.bias_correction": (True,),
    "optimizer.params.amsgrad": SWITCH,
    "optimizer.params.adamw_mode": (True,),
    "scheduler.type": ("cosine", "WarmupCosineLR", "WarmupLR", "ConstantLR", "StepLR"),
    "scheduler.params.total_num_steps": (10,),
}


def generate(rng: Random) -> Case:
    world = rng.choice((1, 2, 3, 4, 6, 8))
    config = _plausible(rng, world)
    for _ in range(rng.choice((0, 0, 1, 1, 1, 2))):
        rng.choice((_misspell, _misplace, _odd_value, _odd_value, _add, _add, _drop))(rng, config)
    text = json.dumps(config, indent=1)
    if rng.random() < 0.02:
        name = rng.choice(list(config))
        text = f'{{\n "{name}": {json.dumps(config[name])},{text[1:]}'
    return Case({"ds_config.json": text}, world + (rng.random() < 0.06))


def _some(rng: Random, options: dict[str, Any], share: float) -> Config:
    chosen = {name: rng.choice(values) for name, values in options.items() if rng.random() < share}
    copy: Config = json.loads(json.dumps(chosen))
    return copy


def _plausible(rng: Random, world: int) -> Config:
    micro, steps = rng.choice((1, 2, 4)), rng.choice((1, 2, 8))
    batch = [
        ("train_batch_size", micro * steps * world),
        ("train_micro_batch_size_per_gpu", micro),
        ("gradient_accumulation_steps", steps),
    ]
    config = dict(rng.sample(batch, rng.choice((1, 2, 2, 2, 3, 3)))) | _some(rng, TOP, 0.18)
    precision = rng.choice(("fp16", "bf16", "bf16", None))
    if precision == "fp16" or rng.random() < 0.2:
        config["fp16"] = {"enabled": precision == "fp16", **_some(rng, FP16, 0.4)}
    if precision == "bf16":
        config["bf16"] = {"enabled": True}
    if rng.random() < 0.85:
        # The default bucket would take 2 GB in every case.
        zero = {"stage": rng.randrange(4), "reduce_bucket_size": 10000, **_some(rng, ZERO, 0.25)}
        for name in ("offload_optimizer", "offload_param"):
            if rng.random() < 0.25:
                zero[name] = {"device": rng.choice(("cpu", "cpu", "none")), "pin_memory": False}
        config["zero_optimization"] = zero
    if rng.random() < 0.8:
        name, options = rng.choice(OPTIMIZERS)
        config["optimizer"] = {"type": name, "params": {"lr": 1e-4, **_some(rng, options, 0.5)}}
    if rng.random() < 0.5:
        name, required, options = rng.choice(SCHEDULERS)
        config["scheduler"] = {"type": name, "params": required | _some(rng, options, 0.7)}
    return config


def _places(table: Config) -> Iterator[tuple[Config, str]]:
    for name, value in table.items():
        yield table, name
        if isinstance(value, dict):
            yield from _places(value)


def _pick(rng: Random, config: Config) -> tuple[Config, str]:
    return rng.choice(list(_places(config)) or [({"none": 0}, "none")])


def _misspell(rng: Random, config: Config) -> None:
    table, name = _pick(rng, config)
    at = rng.randrange(len(name))
    typos = (name[:at] + name[at + 1 :], name + "s", name.replace("_", "-"), name.capitalize())
    table[rng.choice(typos)] = table.pop(name)


def _misplace(rng: Random, config: Config) -> None:
    table, name = _pick(rng, config)
    value = table.pop(name)
    sections = [value for key, value in config.items() if isinstance(value, dict) and key not in TOP]
    rng.choice([config, *sections])[name] = value


def _odd_value(rng: Random, config: Config) -> None:
    table, name = _pick(rng, config)
    table[name] = json.loads(json.dumps(rng.choice(ODD_VALUES)))


def _add(rng: Random, config: Config) -> None:
    path = rng.choice(list(ADDITIONS))
    *sections, name = path.split(".")
    for section in sections:
        config = config.setdefault(section, {})
        if not isinstance(config, dict):
            return
    config[name] = json.loads(json.dumps(rng.choice(ADDITIONS[path])))


def _drop(rng: Random, config: Config) -> None:
    table, name = _pick(rng, config)
    del table[name]


SUITE = Suite("deepspeed", generate, "deepspeed_oracle.py")
