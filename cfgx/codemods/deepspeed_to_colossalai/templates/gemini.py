"""ZeRO-3 with sharded weights, for a job whose user has asked for it."""

import torch
from colossalai.booster import Booster
from colossalai.booster.plugin import GeminiPlugin

from ....codegen.templates.booster_fixes import apply_clipping
from .engine import BoosterEngine
from .optimizer import BoostedOptimizer


class GeminiOptimizer(BoostedOptimizer):
    def boost(self):
        # A model smaller than one chunk would stay gathered, and then overweight earlier micro-batches.
        plugin = GeminiPlugin(
            enable_gradient_accumulation=True, min_chunk_size_m=0, **self.settings.plugin["params"]
        )
        self.optimizer.register_step_pre_hook(apply_clipping)
        self.booster, self.weights = Booster(plugin=plugin), []
        self.boosted, self.wrapper, *_ = self.booster.boost(self.model, self.optimizer)
        self.wrapper.mixed_precision = self.wrapper.mix_precision_mixin

    def backward(self, loss, retain_graph=False, reduce=True):
        self.booster.backward(loss, self.wrapper)

    def step(self):
        super().step()
        if self.overflow:  # Gemini would go on adding to the gradients that overflowed
            self.boosted.chunk_manager.accumulating_grads = False

    def zero_grad(self, set_to_none=True):
        self.boosted.chunk_manager.accumulating_grads = False


class GeminiEngine(BoosterEngine):
    """Shards the weights where the config says ZeRO-3 in 16 bits.

    Each forward pass must go through the engine, use every trained layer, and be followed by its own backward
    pass. Outside it the weights cannot be read: use `save_16bit_model` or `save_checkpoint`.
    """

    gemini = True

    @property
    def is_sharded(self):
        return isinstance(self.boosted, GeminiOptimizer)

    def boost(self, optimizer):
        if self.settings.plugin["type"] != "GeminiPlugin":
            super().boost(optimizer)
            return
        self.boosted = self.optimizer = GeminiOptimizer(self.module, optimizer, self.settings)
        self.basic_optimizer = optimizer

    def forward(self, *inputs, **keywords):
        return (self.boosted.boosted if self.is_sharded else super().forward)(*inputs, **keywords)

    def module_state_dict(self, exclude_frozen_parameters=False):
        if not self.is_sharded:
            return super().module_state_dict(exclude_frozen_parameters)
        dtype = torch.half if self.fp16_enabled() else torch.bfloat16
        return {
            name: each.to(dtype) if each.is_floating_point() else each
            for name, each in self.fp32_state_dict().items()
        }

    def fp32_state_dict(self, exclude_frozen_parameters=False):
        return (
            self.boosted.boosted.state_dict()
            if self.is_sharded
            else super().fp32_state_dict(exclude_frozen_parameters)
        )

    def load_weights(self, weights, strict, custom_load_fn=None):
        if self.is_sharded:
            self.boosted.boosted.load_state_dict(weights, strict=False)  # strict refuses tied weights
        else:
            super().load_weights(weights, strict, custom_load_fn)
