"""The model that `boost` returns. Its wrappers nest as ColossalAI's do, so `.module` and key names stay."""

from contextlib import contextmanager
from functools import partial

import deepspeed
import torch
import torch.distributed as dist
from torch.utils._pytree import tree_map

from .checkpoints import put_weights
from .ranks import get_current_device


def cast_floats(dtype, values):
    return tree_map(
        lambda each: each.to(dtype) if torch.is_tensor(each) and each.is_floating_point() else each, values
    )


def half_dtype(config):
    """None in fp32."""
    return torch.float16 if "fp16" in config else torch.bfloat16 if "bf16" in config else None


def cast_inputs(dtype, _module, *inputs):
    return cast_floats(dtype, inputs)


def prepare_model(model, config):
    """In 16 bits, buffers and inputs are cast like the weights. Without ZeRO, batch norm spans all ranks."""
    if config["zero_optimization"]["stage"] == 0:
        return torch.nn.SyncBatchNorm.convert_sync_batchnorm(model)
    if dtype := half_dtype(config):
        model.to(dtype).register_forward_pre_hook(partial(cast_inputs, dtype), with_kwargs=True)
    return model


def broadcast_buffers(model):
    """Has every rank take rank 0's buffers when DDP would: now, and after each forward pass that trains."""
    is_due = True

    def broadcast(module):
        if buffers := [each.data for each in module.buffers()]:
            dist._broadcast_coalesced(dist.group.WORLD, buffers, 250 * 2**20, 0)

    def before_forward(module, _inputs):
        nonlocal is_due
        if is_due:
            broadcast(module)
        is_due = torch.is_grad_enabled() and getattr(module, "require_backward_grad_sync", True)

    broadcast(model)
    model.register_forward_pre_hook(before_forward)


class Replica(torch.nn.Module):
    """Stands where DistributedDataParallel stood."""

    def __init__(self, module):
        super().__init__()
        self.module, self.require_backward_grad_sync = module, True

    def forward(self, *args, **kwargs):
        return self.module(*args, **kwargs)

    @contextmanager
    def no_sync(self):
        before, self.require_backward_grad_sync = self.require_backward_grad_sync, False
        try:
            yield
        finally:
            self.require_backward_grad_sync = before


class ModelWrapper(torch.nn.Module):
    """Holds a model and its engine, and casts the inputs to `dtype`."""

    def __init__(self, module, engine=None, dtype=None, output_dtype=None):
        super().__init__()
        self.module, self.dtype, self.output_dtype = module, dtype, output_dtype
        object.__setattr__(self, "engine", engine)  # not a submodule, or each weight would have two names

    def __getstate__(self):
        return {**vars(self), "engine": None}  # a copy, such as an EMA, is not trained

    def unwrap(self, unwrap_peft=True):
        module = self.module
        while isinstance(module, (ModelWrapper, Replica)):
            module = module.module
        return module

    def forward(self, *args, **kwargs):
        if self.dtype:
            args, kwargs = cast_floats(self.dtype, (args, kwargs))
        # Not the engine's own call, which switches off an outer autocast and expects one backward call.
        outputs = self.module(*args, **kwargs)
        return cast_floats(self.output_dtype, outputs) if self.output_dtype else outputs

    def no_sync(self):
        return self.module.no_sync()

    def _force_wait_all_gather(self):
        """DeepSpeed's step returns with the weights gathered."""

    def update_master_params(self):
        self.engine.optimizer.refresh_fp32_params()


class AutocastWrapper(ModelWrapper):
    """Runs a model or a criterion under fp16 autocast."""

    def forward(self, *args, **kwargs):
        with torch.autocast(get_current_device().type, torch.float16):
            return self.module(*args, **kwargs)


class GeminiDDP(ModelWrapper):
    """A sharded model, whose state dict has whole weights under the model's own names."""

    def named_parameters(self, *args, **kwargs):
        return self.module.named_parameters(*args, **kwargs)

    def named_buffers(self, *args, **kwargs):
        return self.module.named_buffers(*args, **kwargs)

    def state_dict(self, destination=None, prefix="", keep_vars=False, only_rank_0=True):
        weights = {} if destination is None else destination
        for name, each in self.module.state_dict(prefix=prefix, keep_vars=True).items():
            with deepspeed.zero.GatheredParameters([each]):
                if dist.get_rank() == 0 or not only_rank_0:
                    weights[name] = each.detach().to("cpu", copy=True)
        return weights

    def load_state_dict(self, state_dict, strict=True):
        return put_weights(self.engine, state_dict, strict)
