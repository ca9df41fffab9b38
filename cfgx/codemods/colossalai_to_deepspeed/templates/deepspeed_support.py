"""What ColossalAI did for this job and DeepSpeed leaves to the script."""

import json
import logging
import os
import random
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path

import deepspeed
import numpy as np
import torch
import torch.distributed as dist
from deepspeed.ops.adam import DeepSpeedCPUAdam
from torch.utils._pytree import tree_map
from torch.utils.data import DataLoader, DistributedSampler


def export_rendezvous(rank, world_size, host, port, local_rank=None):
    if local_rank is None:
        local_rank = int(rank) % max(1, deepspeed.get_accelerator().device_count())
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(world_size), LOCAL_RANK=str(local_rank))
    os.environ.update(MASTER_ADDR=host, MASTER_PORT=str(port))


def seed_generators(seed):
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


def set_device_and_seed(seed):
    deepspeed.get_accelerator().set_device(int(os.environ["LOCAL_RANK"]))
    seed_generators(seed)


def current_device():
    return torch.device(deepspeed.get_accelerator().current_device_name())


def data_parallel_only(config, **asked):
    """Stops a run that asks for something which the config cannot express."""
    for name, value in asked.items():
        idle = {"master_weights": True, "norm_type": 2}.get(name, 1 if name.endswith("_size") else False)
        if value not in (idle, None):
            raise NotImplementedError(f"{name}={value!r} has not been moved to DeepSpeed")
    return config


def is_plain_ddp(config):
    """Whether the config stands for TorchDDPPlugin. All others shard, or set a bucket size."""
    return config["zero_optimization"] == {"stage": 0}


def with_autocast(device=None, mixed_precision=None, plugin=None):
    """Adds fp16 autocast to a config without ZeRO. The others state their own precision."""
    if mixed_precision is None or not is_plain_ddp(plugin):
        return plugin
    if mixed_precision != "fp16":
        raise NotImplementedError(f"mixed_precision={mixed_precision!r} has not been moved to DeepSpeed")
    autocast = {"enabled": True, "dtype": "float16", "lower_precision_safe_modules": []}
    return {**plugin, "torch_autocast": autocast}


def under_autocast(criterion, config):
    if "torch_autocast" not in config:
        return criterion
    return torch.autocast(current_device().type, torch.float16)(criterion)


def without_optimizer(config):
    """Below stage 3 there is nothing to shard in a model that is not trained."""
    zero = config["zero_optimization"]
    kept = {key: value for key, value in zero.items() if key != "offload_optimizer"}
    return {**config, "zero_optimization": kept if zero["stage"] == 3 else {"stage": 0}}


def adam_for(optimizer, config):
    """torch's Adam or AdamW, or under offload the same as the class that DeepSpeed demands."""
    if config["zero_optimization"].get("offload_optimizer", {}).get("device", "none") == "none":
        return optimizer
    decoupled = isinstance(optimizer, torch.optim.AdamW) or optimizer.defaults.get("decoupled_weight_decay")
    return DeepSpeedCPUAdam(optimizer.param_groups, adamw_mode=bool(decoupled))


def inner_optimizer(optimizer):
    return getattr(optimizer, "optimizer", optimizer)


def cast_inputs(dtype, _module, *inputs):
    return tree_map(
        lambda each: each.to(dtype) if torch.is_tensor(each) and each.is_floating_point() else each, inputs
    )


def prepare_model(model, config):
    """In 16 bits, buffers and inputs are cast like the weights. Without ZeRO, batch norm spans all ranks."""
    if is_plain_ddp(config):
        return torch.nn.SyncBatchNorm.convert_sync_batchnorm(model)
    for section, dtype in (("fp16", torch.float16), ("bf16", torch.bfloat16)):
        if config.get(section, {}).get("enabled"):
            model.to(dtype)
            if config.get("cast_inputs", True):
                model.register_forward_pre_hook(partial(cast_inputs, dtype), with_kwargs=True)
    return model


def seed_worker(seed, _worker):
    seed_generators(seed)


def prepare_dataloader(
    dataset,
    batch_size,
    shuffle=False,
    seed=1024,
    drop_last=False,
    pin_memory=False,
    num_workers=0,
    distributed_sampler_cls=None,
    **options,
):
    """This rank's share of `dataset`."""
    share = {"num_replicas": dist.get_world_size(), "rank": dist.get_rank(), "shuffle": shuffle}
    sampler = (distributed_sampler_cls or DistributedSampler)(dataset, **share)
    options.update(drop_last=drop_last, pin_memory=pin_memory, num_workers=num_workers)
    return DataLoader(
        dataset, batch_size, sampler=sampler, worker_init_fn=partial(seed_worker, seed), **options
    )


def save_model(
    model,
    checkpoint,
    shard=False,
    gather_dtensor=True,
    prefix=None,
    size_per_shard=1024,
    use_safetensors=False,
    use_async=False,
):
    """The whole weights, in one file or, with `shard`, in a folder. Every rank calls it."""
    is_engine = isinstance(model, deepspeed.DeepSpeedEngine)
    module = model.module if is_engine else model
    is_split = is_engine and model.zero_optimization_partition_weights()
    weights = model._zero3_consolidated_16bit_state_dict() if is_split else module.state_dict()
    safe, path = use_safetensors or use_async, Path(checkpoint)
    if dist.get_rank() == 0:
        if shard and hasattr(module, "save_pretrained") and not hasattr(module, "peft_config"):
            size = size_per_shard * 2**20
            module.save_pretrained(path, state_dict=weights, max_shard_size=size, safe_serialization=safe)
        else:
            path = path / ("model.safetensors" if safe else "pytorch_model.bin") if shard else path
            path.parent.mkdir(parents=True, exist_ok=True)
            write_weights({name: each.detach().cpu().clone() for name, each in weights.items()}, path, safe)


def write_weights(weights, path, safe):
    if not safe:
        return torch.save(weights, path)
    from safetensors.torch import save_file

    return save_file({name: each.contiguous() for name, each in weights.items()}, path, {"format": "pt"})


def read_weights(path):
    """From one file, an index of shards, or a folder that holds either."""
    if path.is_dir():
        found = [*path.glob("*.index.json"), *path.glob("*.safetensors"), *path.glob("*model.bin")]
        return read_weights(found[0] if found else path / "pytorch_model.bin")
    if path.name.endswith(".index.json"):
        files = sorted(set(json.loads(path.read_text())["weight_map"].values()))
        return {name: each for file in files for name, each in read_weights(path.parent / file).items()}
    if path.suffix != ".safetensors":
        return torch.load(path, map_location="cpu")
    from safetensors.torch import load_file

    return load_file(path)


def load_model(model, checkpoint, strict=True, low_cpu_mem_mode=True, num_threads=1):
    dist.barrier()  # rank 0 may still be writing it
    is_engine = isinstance(model, deepspeed.DeepSpeedEngine)
    module, weights = model.module if is_engine else model, read_weights(Path(checkpoint))
    first_names = {}
    for name, parameter in module.named_parameters(remove_duplicate=False):
        if name in weights:
            first_names.setdefault(id(parameter), name)
    for name, parameter in module.named_parameters(remove_duplicate=False):
        if id(parameter) in first_names:  # tied weights may have been saved once
            weights.setdefault(name, weights[first_names[id(parameter)]])
    with deepspeed.zero.GatheredParameters(list(module.parameters()), modifier_rank=0):
        module.load_state_dict(weights, strict=strict)
    if is_engine and hasattr(model.optimizer, "refresh_fp32_params"):
        model.optimizer.refresh_fp32_params()


def enable_lora(model, pretrained_dir=None, lora_config=None):
    import peft

    if pretrained_dir is None:
        return peft.get_peft_model(model, lora_config)
    return peft.PeftModel.from_pretrained(model, pretrained_dir, is_trainable=True)


def save_lora_as_pretrained(model, checkpoint, use_safetensors=False):
    if dist.get_rank() == 0:
        model.module.save_pretrained(checkpoint, safe_serialization=use_safetensors)


def optimizer_file(optimizer, checkpoint):
    """Under ZeRO each rank has a part of its own."""
    is_split = inner_optimizer(optimizer) is not optimizer
    return (
        Path(checkpoint) / f"part-{dist.get_rank()}-of-{dist.get_world_size()}.pt"
        if is_split
        else Path(checkpoint)
    )


def save_optimizer(optimizer, checkpoint, *_layout, **_options):
    path = optimizer_file(optimizer, checkpoint)
    if dist.get_rank() == 0 or inner_optimizer(optimizer) is not optimizer:
        path.parent.mkdir(parents=True, exist_ok=True)
        torch.save(optimizer.state_dict(), path)


def load_optimizer(optimizer, checkpoint, *_layout, **_options):
    dist.barrier()
    state = torch.load(optimizer_file(optimizer, checkpoint), map_location="cpu", weights_only=False)
    if inner_optimizer(optimizer) is optimizer:
        optimizer.load_state_dict(state)
    else:
        optimizer.load_state_dict([state] * dist.get_world_size(), load_from_fp32_weights=True)


def save_lr_scheduler(lr_scheduler, checkpoint):
    if dist.get_rank() == 0:
        torch.save(lr_scheduler.state_dict(), checkpoint)


def load_lr_scheduler(lr_scheduler, checkpoint):
    dist.barrier()
    lr_scheduler.load_state_dict(torch.load(checkpoint, weights_only=False))


class Ranks:
    """This process's place among the others."""

    def __init__(self):
        self.rank = self._rank = dist.get_rank()
        self.world_size = self._world_size = dist.get_world_size()
        self.local_rank = self._local_rank = int(os.environ["LOCAL_RANK"])

    def is_master(self, process_group=None):
        return dist.get_rank(process_group) == 0

    def is_node_master(self):
        return self.local_rank == 0

    def is_last_process(self, process_group=None):
        return dist.get_rank(process_group) + 1 == dist.get_world_size(process_group)

    def print_on_master(self, msg, process_group=None):
        if self.is_master(process_group):
            print(msg)

    def print_on_node_master(self, msg):
        if self.is_node_master():
            print(msg)

    def on_master_only(self, process_group=None):
        return lambda function: function if self.is_master(process_group) else lambda *_, **__: None

    def block_all(self, process_group=None):
        dist.barrier(process_group)

    def destroy(self, process_group=None):
        dist.destroy_process_group(process_group)

    @contextmanager
    def priority_execution(self, executor_rank=0, process_group=None):
        """One rank runs the block before the others do."""
        goes_first = dist.get_rank(process_group) == executor_rank
        if not goes_first:
            dist.barrier(process_group)
        yield
        if goes_first:
            dist.barrier(process_group)


class RankLogger:
    """A logger whose calls take `ranks=[...]`."""

    def __init__(self, name):
        self.logger = logging.Logger(name, logging.INFO)
        self.logger.addHandler(logging.StreamHandler())
        for level in ("debug", "info", "warning", "error"):
            setattr(self, level, partial(self.log, getattr(logging, level.upper())))

    def log(self, level, message, ranks=None):
        if ranks is None or int(os.environ.get("RANK", 0)) in ranks:
            self.logger.log(level, message)

    def set_level(self, level):
        self.logger.setLevel(level)

    def log_to_file(self, path, mode="a", level="INFO", suffix=None):
        Path(path).mkdir(parents=True, exist_ok=True)
        stem = "_".join(filter(None, ("rank", os.environ.get("RANK", "0"), suffix)))
        handler = logging.FileHandler(Path(path) / f"{stem}.log", mode)
        handler.setLevel(level)
        self.logger.addHandler(handler)


@cache
def rank_logger(name="train"):
    return RankLogger(name)


def quiet_other_loggers(include=None, exclude=()):
    for name in list(logging.root.manager.loggerDict) if include is None else include:
        if name not in exclude:
            logging.getLogger(name).setLevel(logging.WARNING)
