"""The optimizer that `boost` returns."""

from contextlib import contextmanager, nullcontext
from pathlib import Path

import torch
import torch.distributed as dist
from deepspeed.ops.adam import FusedAdam
from deepspeed.utils import safe_get_full_fp32_param

from .models import Replica
from .unused_layers import UnusedLayers, on_any_rank


class HybridAdam(FusedAdam):
    """DeepSpeed's Adam under ColossalAI's arguments. Unknown ones are ignored, as they were."""

    def __init__(
        self,
        model_params,
        lr=1e-3,
        bias_correction=True,
        betas=(0.9, 0.999),
        eps=1e-8,
        weight_decay=0,
        adamw_mode=True,
        **_others,
    ):
        super().__init__(model_params, lr, bias_correction, betas, eps, adamw_mode, weight_decay)


class MasterShards:
    """By the id of a weight, a copy of this rank's equal share of it in fp32. All ranks must ask together."""

    def __init__(self, weights):
        self.weights = {id(each): each for each in weights}

    def __contains__(self, key):
        return key in self.weights

    def __getitem__(self, key):
        whole, ranks = safe_get_full_fp32_param(self.weights[key]).flatten(), dist.get_world_size()
        return torch.nn.functional.pad(whole, (0, -len(whole) % ranks)).chunk(ranks)[dist.get_rank()]


class OptimizerWrapper:
    """Drives an engine as the loop says: gradients add up until `step`, and the loop divides its own loss."""

    def __init__(self, optim, engine, plugin, replica):
        self.optim, self.engine, self.plugin = optim, engine, plugin
        self.stage, self.scaler = engine.zero_optimization_stage(), engine.torch_autocast_z0_gradscaler
        self.sync = replica or Replica(None)  # holds the switch of `no_sync`
        self.weights = [each for each in engine.module.parameters() if each.requires_grad]
        self.shared_groups = list(engine.basic_optimizer.param_groups)
        self.unused = UnusedLayers(engine) if self.stage in (1, 2) else None
        self.working_to_master_param = MasterShards(self.weights)  # for an EMA that is sharded alike
        self.has_gradients = self.is_unreduced = self.in_backward = False
        for weight in self.weights:
            weight.register_post_accumulate_grad_hook(self._on_gradient)

    @property
    def param_groups(self):
        return self.optim.param_groups

    @property
    def defaults(self):
        return self.optim.defaults

    @property
    def parameters(self):
        return [each for group in self.param_groups for each in group["params"]]

    @property
    def _param_store(self):
        return self

    def get_working_to_master_map(self):
        return self.working_to_master_param

    def unwrap(self):
        return self.optim

    def no_sync(self):
        return self.sync.no_sync()

    def _on_gradient(self, _weight):
        """Like DDP, also serves `loss.backward()`, and the backward call of another model's optimizer."""
        self.has_gradients = self.is_unreduced = True
        if self.in_backward or not self.sync.require_backward_grad_sync:
            return
        reduce = self._average if self.plugin.is_ddp else self._partition
        torch.autograd.Variable._execution_engine.queue_callback(reduce)

    def _partition(self):
        if self.is_unreduced:
            self.engine.allreduce_gradients()
            self.is_unreduced = False

    def _average(self):
        """Whole gradients on every rank, and none for a weight that no rank has used."""
        if self.is_unreduced:
            used = on_any_rank([weight.grad is not None for weight in self.weights])
            self.engine.buffered_allreduce_fallback()
            for index, weight in enumerate(self.weights):
                weight.grad = weight.grad if used[index] else None
            self.is_unreduced = False

    def backward(self, loss, retain_graph=False):
        syncs = self.sync.require_backward_grad_sync
        is_held = self.plugin.is_ddp or (self.stage == 1 and not syncs)
        self.in_backward = True
        with self.engine.no_sync() if is_held else nullcontext():
            self.engine.backward(loss, retain_graph=retain_graph)
        self.in_backward, self.is_unreduced = False, is_held
        if self.plugin.is_ddp and syncs:
            self._average()

    def step(self):
        if self.stage and not (self.has_gradients and self.sync.require_backward_grad_sync):
            return
        if self.plugin.is_ddp:
            self._average()
        if self.stage == 1 and (self.plugin.is_ddp or self.is_unreduced):
            self.engine.allreduce_gradients()
        kept = [] if self.stage else [(weight, weight.grad) for weight in self.weights]
        self.engine.step()
        for weight, gradient in kept:  # without ZeRO they stay until the loop clears them
            weight.grad = gradient
        self.has_gradients = self.is_unreduced = False

    def zero_grad(self, set_to_none=True):
        if self.stage == 0:
            torch.optim.Optimizer.zero_grad(self.optim, set_to_none)
        elif self.unused and self.has_gradients and self.plugin.zero_grad_discards:
            # DeepSpeed has no call for this. These are the buffers that it clears after an overflow.
            zero = self.engine.optimizer
            zero.zero_grad()
            zero.averaged_gradients.clear()
            zero.all_grad_tensors.clear()
            if zero.cpu_offload:
                zero.reset_cpu_buffers()
                zero._offload_accumulated_param_ids.clear()
                zero._offload_partition_only_param_ids.clear()
                zero._offload_unpublished_param_ids.clear()
            self.unused.used.clear()
            self.has_gradients = self.is_unreduced = False

    def scale_loss(self, loss):
        return self.engine.scale(loss)

    def unscale_grad(self):
        self.scaler.unscale_(self.optim)

    def _clippable(self):
        """Under ZeRO these calls never reached a gradient. The plugin's `max_norm` clips there."""
        if self.scaler:
            self.unscale_grad()
        return [] if self.stage else self.parameters

    def clip_grad_by_norm(self, max_norm, *args, **kwargs):
        return torch.nn.utils.clip_grad_norm_(self._clippable(), max_norm, *args, **kwargs)

    def clip_grad_by_value(self, clip_value, *args, **kwargs):
        if weights := self._clippable():
            torch.nn.utils.clip_grad_value_(weights, clip_value, *args, **kwargs)

    def get_grad_norm(self, norm_type=2):
        norm = self.engine.get_global_grad_norm()
        return None if norm is None else float(norm)

    def state_dict(self):
        """Under ZeRO every rank calls this, and gets the parts of all."""
        if self.stage == 0:
            return self.optim.state_dict()
        parts = [None] * dist.get_world_size()
        dist.all_gather_object(parts, self.engine.optimizer.state_dict())
        return {"parts": parts, "missed": self.unused and dict(self.unused.missed)}

    def load_state_dict(self, state):
        if self.stage == 0:
            self.optim.load_state_dict(state)
        elif "parts" in state:
            with self._model_kept():
                self.engine.optimizer.load_state_dict(state["parts"], load_from_fp32_weights=True)
            self._loaded(state)
        else:
            raise ValueError(
                "this state is not a ZeRO optimizer's: convert it with `cfgx checkpoint convert`"
            )

    def save(self, path, shard):
        """Under ZeRO, a folder that is a DeepSpeed checkpoint."""
        if self.stage:
            missed = {"missed": self.unused and dict(self.unused.missed)}
            self.engine.save_checkpoint(path, client_state=missed)
        elif dist.get_rank() == 0:
            file = Path(path, "optimizer.pt") if shard else Path(path)
            file.parent.mkdir(parents=True, exist_ok=True)
            torch.save(self.state_dict(), file)

    def load(self, path):
        is_universal = Path(path, "latest_universal").exists()
        file = Path(path, "optimizer.pt") if Path(path).is_dir() else Path(path)
        if (is_universal or Path(path, "latest").exists()) and (self.stage or not file.exists()):
            self.engine._config.load_universal_checkpoint = is_universal
            with self._model_kept():
                found, state = self.engine.load_checkpoint(path)
            self.engine._config.load_universal_checkpoint = False
            if found is None:
                raise FileNotFoundError(f"{path} holds no checkpoint")
            self._loaded(state)
        else:
            self.load_state_dict(torch.load(file, map_location="cpu", weights_only=False))

    @contextmanager
    def _model_kept(self):
        """DeepSpeed's optimizer state holds weights too, but they are for `load_model` to change."""
        module, zero = self.engine.module, self.engine.optimizer
        weights = [getattr(each, "ds_tensor", each) for each in module.parameters()]
        tensors = [*weights, *module.buffers(), *getattr(zero, "single_partition_of_fp32_groups", ())]
        kept = [(each, each.detach().to("cpu", copy=True)) for each in tensors]
        yield
        is_same = self.stage == 3 and all(torch.equal(each.cpu(), old) for each, old in kept[: len(weights)])
        for each, old in kept:
            each.data.copy_(old)
        if self.stage == 3:
            if not is_same:  # else the loaded fp32 copies have the digits that the model's file lacks
                zero.refresh_fp32_params()
            zero.checkpoint_event_prologue()  # small weights stay gathered, and must be gathered anew
            zero.checkpoint_event_epilogue()

    def _loaded(self, state):
        """Loading makes new groups, and the scheduler must go on steering those that the engine steps."""
        if self.stage:
            trained = self.engine.basic_optimizer
            for index, group in enumerate(self.shared_groups):
                group.update(trained.param_groups[index])
            trained.param_groups = list(self.shared_groups)
            for moments in trained.state.values():  # a universal checkpoint gives all groups one counter
                if torch.is_tensor(moments.get("step")):
                    moments["step"] = moments["step"].clone()
        if self.unused:
            self.unused.missed.clear()
            self.unused.missed.update(state.get("missed") or {})
