"""What a stock Transformers model needs before an engine casts it and reduces its gradients."""

from functools import partial

import torch


def keep_rope_in_fp32(model, device):
    """The cast to 16 bits would round the rotary frequencies too, which shifts distant positions."""
    for layer in model.modules():
        if "inv_freq" in layer._buffers and getattr(layer, "rope_type", "") not in ("dynamic", "longrope"):
            layer.inv_freq = layer._buffers.pop("inv_freq").to(device)


def mix_experts(experts, hidden, chosen, weights):
    total = torch.zeros_like(hidden, dtype=weights.dtype)
    for index, expert in enumerate(experts):
        tokens, slots = torch.where(chosen == index)
        total.index_add_(0, tokens, expert(hidden[tokens]) * weights[tokens, slots, None])
    return total.to(hidden.dtype)


def run_idle_experts(model):
    """Transformers 4 skips a DeepSeek expert that has no token, so ranks would reduce different gradients."""
    for layer in model.modules():
        if hasattr(layer, "moe") and hasattr(layer, "experts"):
            layer.moe = partial(mix_experts, layer.experts)
