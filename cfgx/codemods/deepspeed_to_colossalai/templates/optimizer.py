"""The Booster, its plugin and the optimizer that it wraps."""

import re
from contextlib import contextmanager, nullcontext

import torch
import torch.distributed as dist
from colossalai.booster import Booster
from colossalai.booster.plugin import HybridParallelPlugin, LowLevelZeroPlugin, TorchDDPPlugin

from ....codegen.templates.colossalai.train_setup import KeepModel


def build_plugin(kind, params):
    if kind == "TorchDDPPlugin":
        return TorchDDPPlugin()
    if kind == "HybridParallelPlugin":
        return HybridParallelPlugin(tp_size=1, pp_size=1, custom_policy=KeepModel(), **params)
    # Without overlap, stage 1 reduces in one order, even where the ranks have used different layers.
    return LowLevelZeroPlugin(overlap_communication=params["stage"] == 2, **params)


def trained_weights(optimizer):
    return [weight for group in optimizer.param_groups for weight in group["params"] if weight.requires_grad]


@contextmanager
def script_hooks_off(weights):
    """The script's hooks on these weights are for its own backward passes."""
    tables = [hooks for each in weights for hooks in (each._backward_hooks, each._post_accumulate_grad_hooks)]
    saved = [(hooks, dict(hooks)) for hooks in tables if hooks]
    for hooks, before in saved:
        for key, hook in before.items():
            if not (getattr(getattr(hook, "func", hook), "__module__", None) or "").startswith("colossalai"):
                hooks[key] = lambda _: None
    try:
        yield
    finally:
        for hooks, before in saved:
            hooks.update(before)


class Weights(torch.nn.Module):
    """What Booster is given in place of the model, whose buffers and BatchNorm layers it would change."""

    def __init__(self, weights):
        super().__init__()
        self.weights = torch.nn.ParameterList(weights)

    def forward(self, weights):
        """A loss of zero, whose backward pass gives each of `weights` a gradient."""
        zero = torch.zeros((), device=self.weights[0].device, requires_grad=True)
        return sum((weight.flatten()[:0].sum() for weight in weights()), zero)


class BoostedOptimizer(torch.optim.Optimizer):
    """The script's optimizer under Booster. `optimizer` is the plain one, and `wrapper` is Booster's."""

    param_groups = property(lambda self: self.optimizer.param_groups)
    defaults = property(lambda self: self.optimizer.defaults)
    state = property(lambda self: self.optimizer.state)
    loss_scale = cur_scale = property(lambda self: getattr(self.scaling, "loss_scale", 1.0))
    loss_scaler = property(lambda self: self)

    def __init__(self, model, optimizer, settings):
        self.model, self.optimizer, self.settings = model, optimizer, settings
        self.stage = settings.zero_stage
        self.is_plain = settings.plugin["type"] == "TorchDDPPlugin"
        self.overflow, self.is_reduced, self._global_grad_norm = False, False, None
        whole_tensors = "lamb|lars|muon|adafactor|shampoo|soap|galore|novograd|came|lbfgs"
        if self.stage and re.search(whole_tensors, type(optimizer).__name__, re.IGNORECASE):
            raise NotImplementedError(f"{type(optimizer).__name__} needs whole tensors; use ZeRO stage 0")
        optimizer.param_groups[:] = [group for group in optimizer.param_groups if group["params"]]
        for group in () if self.is_plain else optimizer.param_groups:
            group["params"] = [weight for weight in group["params"] if weight.requires_grad]
            for weight in group["params"] if self.stage else ():
                weight.data = weight.data.contiguous()  # ZeRO cuts a flat view of it
        self.boost()
        scalings = (
            getattr(self.wrapper, name, None) for name in ("mixed_precision_mixin", "mixed_precision")
        )
        self.scaling = next(filter(None, scalings), None)
        optimizer.register_step_post_hook(lambda *_: setattr(self, "overflow", False))

    def boost(self):
        self.weights = self._trainable() if self.is_plain else trained_weights(self.optimizer)
        self.booster = Booster(
            plugin=build_plugin(self.settings.plugin["type"], self.settings.plugin["params"])
        )
        self.boosted, self.wrapper, *_ = self.booster.boost(Weights(self.weights), self.optimizer)
        half = self.settings.precision == "fp16" or self.settings.release >= (0, 20, 3)
        if self.stage == 0 and not self.is_plain and half:
            # DeepSpeed starts such a job with an empty step, which Adam's bias correction counts.
            for group in self.param_groups:
                for master in group["params"]:
                    master.grad = torch.zeros_like(master)
            self.optimizer.step()
            self.optimizer.zero_grad()

    def _trainable(self):
        return [weight for weight in self.model.parameters() if weight.requires_grad]

    def backward(self, loss, retain_graph=False, reduce=True):
        """Below stage 2 the gradients stay in `.grad`, on their own rank, until they are reduced."""
        with self.wrapper.no_sync() if self.stage == 1 else nullcontext():
            self.wrapper.backward(loss, retain_graph=retain_graph)
        self.is_reduced = False
        if reduce or self.stage >= 2:
            self.reduce_gradients()

    @torch.enable_grad()
    def reduce_gradients(self):
        """Average over the ranks. A weight that no batch has used gets zeros, so that it is stepped too."""
        if self.is_plain and list(map(id, self._trainable())) != list(map(id, self.weights)):
            self.boost()
        weights = self.weights
        if self.stage >= 2:
            reduced = self.wrapper.get_working_grad_by_param_id
            weights = [each for each in weights if each.grad is None and reduced(id(each)) is None]
        frozen = [weight.requires_grad_() for weight in weights if not weight.requires_grad]
        with script_hooks_off(weights):
            self.booster.backward(self.boosted(lambda: weights), self.wrapper)
        for weight in frozen:
            weight.requires_grad_(False)
        self.is_reduced = True

    def step(self):
        if not self.is_reduced and any(weight.grad is not None for weight in self.weights):
            self.reduce_gradients()
        scale, self.overflow = self.loss_scale, True  # until the optimizer's hook sees the update
        if self.is_plain and self.settings.max_norm:
            norm = torch.nn.utils.clip_grad_norm_(self.model.parameters(), self.settings.max_norm)
            self._global_grad_norm = float(norm)
        self.wrapper.step()
        if self.is_plain:
            self.model.zero_grad()
        else:
            self._global_grad_norm = float(self.wrapper.get_grad_norm() or 0.0) / scale
            self.wrapper.zero_grad()
        self.is_reduced = False

    def scaled_global_norm(self):
        """Under ZeRO, the norm of the reduced gradients before `step`, times the loss scale."""
        groups = map(self.wrapper.get_working_grads_by_group_id, range(len(self.param_groups)))
        squares = sum(share.float().square().sum() for shares in groups for share in shares)
        dist.all_reduce(squares)
        return squares.sqrt()

    def zero_grad(self, set_to_none=True):
        """As under DeepSpeed, only stage 3 drops the gradients that have left `.grad`."""
        for weight in self.weights:
            weight.grad = None
        if self.stage == 3:
            self.wrapper.zero_grad()

    def state_dict(self):
        """This rank's share."""
        return self.optimizer.state_dict()

    def load_state_dict(self, state_dict, *_, **__):
        self.optimizer.load_state_dict(
            state_dict[dist.get_rank()] if isinstance(state_dict, list) else state_dict
        )

    def master(self, weight):
        """This rank's share of the weight's fp32 copy; the weight itself where it has none."""
        if self.is_plain:
            return weight
        if self.stage:
            return self.wrapper.working_to_master_param.get(id(weight), weight)
        return self.wrapper.working_to_master_map.get(weight, weight)

    def gather(self, share, weight):
        """The whole tensor, from each rank's share of it. Every rank must call this."""
        if not self.stage or share is weight:
            return share.detach()
        shares = [torch.empty_like(share, device=weight.device) for _ in range(dist.get_world_size())]
        dist.all_gather(shares, share.detach().to(weight.device))
        return torch.cat(shares)[: weight.numel()].view_as(weight)

    def set_master(self, weight, whole):
        master = self.master(weight)
        if self.stage and master is not weight:
            share = whole.flatten()[dist.get_rank() * master.numel() :][: master.numel()]
            master.data[: share.numel()].copy_(share)
        else:
            master.data.copy_(whole)
