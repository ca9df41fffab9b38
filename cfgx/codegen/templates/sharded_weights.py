"""New weights for a model that no rank of a DeepSpeed job holds whole."""

import math

import deepspeed
import torch
from deepspeed.pipe import LayerSpec, TiedLayerSpec
from torch import nn
from torch.nn.modules.module import register_module_parameter_registration_hook

from .model import scale_new_weights
from .pipeline_layers import Tokens, as_layers


class When:
    scales_weights: bool


def scale_again(model):
    """For weights that were drawn after build_model had returned."""
    model.has_scaled_weights = False
    scale_new_weights(model)


def draw_shards(model):
    """Under zero.Init the class's initialization misses weights that are partitioned by then."""
    for module in reversed(list(model.modules())):  # a module may rescale its children's weights
        near = [weight for name, weight in module.named_parameters() if name.count(".") <= 1]
        with deepspeed.zero.GatheredParameters(near, modifier_rank=0):
            if torch.distributed.get_rank() == 0:
                model._init_weights(module)
    if When.scales_weights:
        scale_again(model)


def without_matrices(build):
    """The model, with its matrices on the meta device. Norms, biases and buffers are small, and real."""

    def to_meta(module, name, weight):
        return nn.Parameter(weight.to("meta")) if weight.ndim > 1 and not weight.is_meta else weight

    with register_module_parameter_registration_hook(to_meta):
        return build()


def draw_once_split(build, seed):
    """The model for AutoTP, which takes it whole. Its matrices use no memory until a rank draws its share."""
    model = without_matrices(build)
    for weight in model.parameters():
        if weight.is_meta:
            torch.utils.swap_tensors(weight, nn.Parameter(torch.empty_like(weight, device="cpu")))

    def draw(*_, **__):
        del model.set_deepspeed_parallelism
        shared = torch.Generator(model.device).manual_seed(seed)
        own = torch.Generator(model.device).manual_seed(seed + 1 + torch.distributed.get_rank())
        for weight in model.parameters():
            if weight.ndim > 1:
                generator = own if getattr(weight, "tensor_model_parallel", False) else shared
                weight.data.normal_(std=model.config.initializer_range, generator=generator)
        if When.scales_weights:
            scale_again(model)

    # The engine calls this after it has split the model, and before it copies it to the other replicas.
    model.set_deepspeed_parallelism = draw
    return model


def draw_matrices(model, layer, seed):
    """Gives one layer its matrices. They start as NaN, so that one which the class misses would show."""
    torch.manual_seed(seed)
    for module in reversed(list(layer.modules())):  # a module may rescale its children's weights
        for name, weight in list(module.named_parameters(recurse=False)):
            if weight.is_meta:
                setattr(module, name, nn.Parameter(torch.full_like(weight, math.nan, device="cpu")))
        model._init_weights(module)
    return layer


class LazyLayer(LayerSpec):
    """Only the stage that holds a layer builds it."""

    def __init__(self, model, layer, seed):
        super().__init__(type(layer), model, layer, seed)

    def build(self, log=False):
        return draw_matrices(*self.module_args)


class LazyTokens(Tokens):
    def __init__(self, model, table, seed):
        super().__init__(draw_matrices(model, table, seed))


def lazy_layers(model, seed):
    """as_layers for a model without matrices. A layer's weights do not depend on the number of stages."""
    specs = []
    for index, layer in enumerate(as_layers(model)):
        if isinstance(layer, TiedLayerSpec):
            (table,) = layer.module_args
            specs.append(
                TiedLayerSpec(layer.key, LazyTokens, model, table, seed, forward_fn=layer.forward_fn)
            )
        else:
            specs.append(LazyLayer(model, layer, seed + index))
    return specs
