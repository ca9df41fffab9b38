"""What scripts take from the rest of the deepspeed package."""

import enum
import functools
import logging
import random
from contextlib import contextmanager, nullcontext

import numpy as np
import torch
import torch.distributed as dist
from colossalai import accelerator
from colossalai.nn.optimizer import HybridAdam
from colossalai.utils import get_current_device
from torch.utils.checkpoint import checkpoint as recompute

from .engine import BoosterEngine
from .ranks import broadcast, init_distributed


def add_config_arguments(parser):
    """The flags that the launch lines still pass."""
    parser.add_argument("--deepspeed", action="store_true")
    parser.add_argument("--deepspeed_config", help="the JSON file with the batch, precision and optimizer")
    return parser


class Accelerator:
    """torch's functions for the device that Booster trains on, under the names that the scripts use."""

    def __getattr__(self, name):
        backend = getattr(torch, self.device_name())
        return getattr(backend if hasattr(backend, name) else torch.cuda, name)

    def device_name(self, device_index=None):
        kind = get_current_device().type
        return kind if device_index is None or kind == "cpu" else f"{kind}:{device_index}"

    def current_device_name(self):
        return str(get_current_device())

    def communication_backend_name(self):
        return accelerator.get_accelerator().communication_backend

    def manual_seed(self, seed):
        (torch.manual_seed if self.device_name() == "cpu" else torch.cuda.manual_seed)(seed)

    def manual_seed_all(self, seed):
        (torch.manual_seed if self.device_name() == "cpu" else torch.cuda.manual_seed_all)(seed)

    def is_available(self):
        return True

    def is_bf16_supported(self):
        return self.device_name() != "cuda" or torch.cuda.is_bf16_supported()

    def is_fp16_supported(self):
        return True

    def total_memory(self, device_index=None):
        return torch.cuda.mem_get_info(device_index)[1]


def get_accelerator():
    return Accelerator()


class FusedAdam(HybridAdam):
    def __init__(
        self,
        params,
        lr=1e-3,
        bias_correction=True,
        betas=(0.9, 0.999),
        eps=1e-8,
        adam_w_mode=True,
        weight_decay=0.0,
        amsgrad=False,
        set_grad_none=True,
    ):
        if amsgrad:
            raise NotImplementedError("HybridAdam has no amsgrad")
        super().__init__(params, lr, bias_correction, betas, eps, weight_decay, adam_w_mode)


class CPUAdam(FusedAdam):
    def __init__(
        self,
        model_params,
        lr=1e-3,
        bias_correction=True,
        betas=(0.9, 0.999),
        eps=1e-8,
        weight_decay=0.0,
        amsgrad=False,
        adamw_mode=True,
        fp32_optimizer_states=True,
    ):
        super().__init__(model_params, lr, bias_correction, betas, eps, adamw_mode, weight_decay, amsgrad)


def is_zero_supported_optimizer(optimizer):
    return isinstance(optimizer, (torch.optim.Adam, torch.optim.AdamW, torch.optim.Adagrad, HybridAdam))


class RepeatingLoader:
    def __init__(self, loader):
        self.loader, self.data_iter = loader, iter(loader)

    def __iter__(self):
        return self

    def __next__(self):
        try:
            return next(self.data_iter)
        except StopIteration:
            self.data_iter = iter(self.loader)
            return next(self.data_iter)


class ZeroParamStatus(enum.Enum):
    """No weight has one of these, as each rank holds all weights."""

    AVAILABLE = 1
    NOT_AVAILABLE = 2
    INFLIGHT = 3


def whole_model(*_, enabled=True, **__):
    """Stands where ZeRO-3 built the model in shards. Each rank now builds all of it."""
    if enabled:
        init_distributed()
    return nullcontext()


@contextmanager
def gathered_parameters(params, modifier_rank=None, fwd_module=None, enabled=True):
    """The weights are whole already. As under ZeRO-3, what `modifier_rank` writes reaches every rank."""
    yield
    if enabled and modifier_rank is not None:
        models = (each.module for each in BoosterEngine.instances if each.zero_optimization_stage() == 3)
        shared = {id(weight) for model in models for weight in model.parameters()}
        for weight in [params] if torch.is_tensor(params) else params:
            if id(weight) in shared:
                broadcast(weight, modifier_rank)


def optimizer_of(weight):
    optimizers = (engine.boosted for engine in BoosterEngine.instances if engine.boosted)
    return next((each for each in optimizers if each.master(weight) is not weight), None)


def safe_get_full_grad(param):
    optimizer = optimizer_of(param)
    if param.grad is not None or optimizer is None or not optimizer.stage:
        return param.grad
    gradient = optimizer.wrapper.get_param_grad(param)
    return None if gradient is None else gradient.float()


def safe_get_full_fp32_param(param):
    optimizer = optimizer_of(param)
    return optimizer.gather(optimizer.master(param), param) if optimizer else None


def safe_get_full_optimizer_state(param, optim_state_key):
    optimizer = optimizer_of(param)
    return (
        optimizer.gather(optimizer.state[optimizer.master(param)][optim_state_key], param)
        if optimizer
        else None
    )


def checkpoint(function, *args):
    return recompute(function, *args, use_reentrant=True)


def recursive_getattr(model, module_name):
    return functools.reduce(getattr, module_name.split("."), model)


def recursive_setattr(model, module_name, module):
    *path, name = module_name.split(".")
    setattr(functools.reduce(getattr, path, model), name, module)


def set_random_seed(seed):
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


def console_logger():
    made = logging.getLogger("training")
    made.addHandler(logging.StreamHandler())
    made.setLevel(logging.INFO)
    made.propagate = False
    return made


logger = console_logger()


def log_dist(message, ranks=None, level=logging.INFO):
    if not dist.is_initialized() or {-1, dist.get_rank()} & set(ranks or ()):
        logger.log(level, message)


def see_memory_usage(message, force=False):
    if force:
        now, peak = torch.cuda.memory_allocated() / 2**30, torch.cuda.max_memory_allocated() / 2**30
        log_dist(f"{message}: {now:.2f} GiB allocated, at most {peak:.2f} GiB", ranks=[0])


def memory_status(msg, print_rank=-1, reset_max=False):
    if print_rank in (-1, dist.get_rank()):
        if reset_max:
            torch.cuda.reset_peak_memory_stats()
        now, peak = torch.cuda.memory_allocated() / 2**30, torch.cuda.max_memory_allocated() / 2**30
        print(f"rank {dist.get_rank()}: {msg} {now:.2f} GiB allocated, at most {peak:.2f} GiB")


def clone_tensors_for_torch_save(item, device="cpu"):
    """Copies, so that a view does not bring all of its storage into the file."""
    if isinstance(item, dict):
        return type(item)({key: clone_tensors_for_torch_save(each, device) for key, each in item.items()})
    if isinstance(item, (list, tuple)):
        return type(item)([clone_tensors_for_torch_save(each, device) for each in item])
    return item.detach().to(device, copy=True) if torch.is_tensor(item) else item
