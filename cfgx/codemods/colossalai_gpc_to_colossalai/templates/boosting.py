"""Booster, set up from the job's config."""

import torch
import torch.distributed as dist
from colossalai.accelerator import get_accelerator
from colossalai.amp.naive_amp.mixed_precision_optimizer import MixedPrecisionOptimizer
from colossalai.booster import Booster
from colossalai.booster.mixed_precision.fp16_torch import TorchAMPModule, TorchAMPOptimizer
from colossalai.booster.plugin import GeminiPlugin, TorchDDPPlugin
from colossalai.booster.plugin.torch_ddp_plugin import TorchDDPModel
from colossalai.context import Config
from colossalai.interface import ModelWrapper, OptimizerWrapper
from colossalai.utils import get_current_device
from torch.utils.data import DataLoader

from ...colossalai_to_colossalai.templates.plugins import gemini_options
from ..refusals import refusal

job_config = Config()


def load_config(source):
    """Fill `job_config` from a dict, or from the path of a Python file."""
    job_config.clear()
    job_config.update(source if isinstance(source, dict) else Config.from_file(source))
    if refusal(job_config):
        raise ValueError(f"this config needs the legacy engine: {refusal(job_config)}")


def cast(values, old, new):
    """A tensor, or those directly inside a sequence or dict, from the type `old` to `new`."""

    def one(value):
        return value.to(new) if torch.is_tensor(value) and value.dtype == old else value

    if isinstance(values, dict):
        return {key: one(value) for key, value in values.items()}
    return [one(value) for value in values] if isinstance(values, (list, tuple)) else one(values)


class AutocastModel(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, *args, **kwargs):
        with get_accelerator().autocast():
            return self.model(*args, **kwargs)


class HalfModel(torch.nn.Module):
    """Computes in fp16 between fp32 inputs and outputs. The ranks average their running statistics."""

    def __init__(self, model):
        super().__init__()
        self.model = model.half()

    def forward(self, *args, **kwargs):
        average_over_ranks(buffer.data for buffer in self.buffers() if buffer.is_floating_point())
        args, kwargs = (cast(each, torch.float32, torch.float16) for each in (args, kwargs))
        return cast(self.model(*args, **kwargs), torch.float16, torch.float32)


def average_over_ranks(tensors):
    if dist.get_world_size() > 1:
        for work in [dist.all_reduce(each.div_(dist.get_world_size()), async_op=True) for each in tensors]:
            work.wait()


class HalfOptimizer(MixedPrecisionOptimizer):
    """Averages the gradients as it steps, so a step may have any number of forward and backward calls."""

    def step(self):
        """Returns whether the weights were updated, and the gradient norm if it clips."""
        pairs = self.working_to_master_map.items()
        average_over_ranks(working.grad for working, _ in pairs if working.grad is not None)
        scale = self.mixed_precision.loss_scale  # the overflow check changes it
        if self.mixed_precision.should_skip_step():
            self.zero_grad()
            return False, None
        for working, master in pairs:
            if working.grad is not None:
                gradient, working.grad = working.grad, None
                master.grad = gradient.float() / scale
        norm = self.clip_grad_by_norm(self.max_norm).item() if self.max_norm > 0 else None
        self.optim.step()
        for working, master in pairs:
            working.data.copy_(master.data)
        return True, norm

    def state_dict(self):
        return {
            "optimizer": self.optim.state_dict(),
            "grad_scaler": self.mixed_precision.grad_scaler.state_dict(),
            "fp32_master_param_groups": [group["params"] for group in self.param_groups],
        }

    def load_state_dict(self, state):
        self.optim.load_state_dict(state["optimizer"])
        self.mixed_precision.grad_scaler.load_state_dict(state["grad_scaler"])
        for group, masters in zip(self.param_groups, state["fp32_master_param_groups"]):  # noqa: B905
            for master, saved in zip(group["params"], masters):  # noqa: B905
                master.data.copy_(saved.data)


class DataParallelPlugin(TorchDDPPlugin):
    """TorchDDPPlugin with the config's fp16. BatchNorm stays on its own rank, and weights keep their keys."""

    def __init__(self, config):
        super().__init__()
        self.ddp_kwargs.update(config.get("torch_ddp", {}))
        self.scaling = dict(config.get("fp16") or {})
        mode = self.scaling.pop("mode", None)
        self.mode = getattr(mode, "value", mode)
        self.max_norm = config.get("clip_grad_norm") or 0.0

    def configure(self, model, optimizer=None, criterion=None, dataloader=None, lr_scheduler=None):
        model = model.to(get_current_device())
        if self.mode == "naive":
            model = HalfModel(model)
            options = {"min_scale": None, "max_scale": None, **self.scaling, "max_norm": self.max_norm}
            options = {name: options[name] for name in options.keys() - {"verbose", "clip_grad_norm"}}
            optimizer = HalfOptimizer(optimizer, **options)
        elif self.mode == "torch":
            model, optimizer = AutocastModel(model), TorchAMPOptimizer(optimizer, **self.scaling)
            criterion = None if criterion is None else TorchAMPModule(criterion)
        else:
            optimizer = OptimizerWrapper(optimizer)
        uses_ddp = self.world_size > 1 and self.mode != "naive"
        model = TorchDDPModel(model, **self.ddp_kwargs) if uses_ddp else ModelWrapper(model)
        return model, optimizer, criterion, dataloader, lr_scheduler


class SteppingOptimizer(OptimizerWrapper, torch.optim.Optimizer):
    """Takes one clipped step for every `size` batches. A torch scheduler can be built on it."""

    def __init__(self, optimizer, size, max_norm, accumulates):
        OptimizerWrapper.__init__(self, optimizer)
        self.size, self.max_norm, self.accumulates, self.batches = size, max_norm, accumulates, 0

    def backward(self, loss):
        if self.batches and not self.accumulates:
            raise RuntimeError("Gemini takes one backward call for a step: a second would spoil the weights")
        self.batches += 1
        self.optim.backward(loss / (self.size or 1))

    def step(self):
        if self.batches < (self.size or 0):
            return None
        self.batches = 0
        if self.max_norm > 0:
            self.optim.clip_grad_by_norm(self.max_norm)
        return self.optim.step()

    def zero_grad(self, *args, **kwargs):
        if self.batches == 0 or not self.size:
            self.optim.zero_grad(*args, **kwargs)


class SteppingScheduler:
    """Moves once for every `size` calls."""

    def __init__(self, scheduler, size):
        self.scheduler, self.size, self.calls = scheduler, size, 0

    def __getattr__(self, name):
        return getattr(self.scheduler, name)

    def step(self, *args, **kwargs):
        self.calls += 1
        if self.calls % self.size == 0:
            self.scheduler.step(*args, **kwargs)


class WholeSteps:
    """A loader without the batches that would be left over after an epoch's last step."""

    def __init__(self, loader, size):
        self.loader, self.length = loader, len(loader) // size * size

    def __getattr__(self, name):
        return getattr(self.loader, name)

    def __len__(self):
        return self.length

    def __iter__(self):
        return self._take(iter(self.loader))

    def _take(self, batches):
        for left in reversed(range(self.length)):
            batch = next(batches)
            if not left and not isinstance(self.loader, DataLoader):
                list(batches)  # A loader of another kind may only start again from its end.
            yield batch


class ConfiguredBooster(Booster):
    """The plugin, precision, accumulation and clipping that a config asks for.

    The optimizer that `boost` returns divides the loss, waits for the last batch of a step, and clips. So the
    loop calls `backward`, `step` and `zero_grad` for every batch, and must do none of that itself.
    """

    def __init__(self, config):
        torch.backends.cudnn.benchmark = config.get("cudnn_benchmark", False)
        torch.backends.cudnn.deterministic = config.get("cudnn_deterministic", False)
        self.accumulation = config.get("gradient_accumulation")
        self.max_norm = config.get("clip_grad_norm") or 0.0
        self.is_sharded = "zero" in config
        if self.is_sharded:
            policy = (config.zero.get("model_config") or {}).get("tensor_placement_policy", "cuda")
            options = {"initial_scale": 2**32, **(config.zero.get("optimizer_config") or {})}
            plugin = GeminiPlugin(max_norm=self.max_norm, **gemini_options(policy, **options))
        else:
            plugin = DataParallelPlugin(config)
        super().__init__(plugin=plugin)

    def boost(self, model, optimizer=None, criterion=None, dataloader=None, lr_scheduler=None):
        if not isinstance(model, torch.nn.Module):
            model = model().to(get_current_device())
        if callable(optimizer):
            optimizer = optimizer(model.parameters())
        for parameter in model.parameters():
            weights = parameter.data.to(get_current_device()).contiguous()
            dist.broadcast(weights, 0)
            parameter.data.copy_(weights)
        model, optimizer, criterion, *_ = super().boost(model, optimizer, criterion)
        if self.accumulation and dataloader is not None:
            dataloader = WholeSteps(dataloader, self.accumulation)
        if self.accumulation and lr_scheduler is not None:
            lr_scheduler = SteppingScheduler(lr_scheduler, self.accumulation)
        max_norm = 0.0 if self.is_sharded or isinstance(optimizer, HalfOptimizer) else self.max_norm
        optimizer = SteppingOptimizer(optimizer, self.accumulation, max_norm, accumulates=not self.is_sharded)
        return model, optimizer, criterion, dataloader, lr_scheduler
