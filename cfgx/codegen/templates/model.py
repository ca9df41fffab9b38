"""The model of model/config.json, with what the source has and the stock Transformers class lacks."""

import json
import math
import os
import warnings
from pathlib import Path
from typing import Literal

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForMaskedLM, AutoModelForPreTraining

from cfgx.codegen.marks import inline

from .constants import PRETRAINED_MODEL, SEED


class When:
    head: Literal["CausalLM", "MaskedLM", "PreTraining"]
    pretrained: bool
    names_weights: bool
    maps_weights: bool
    seeds_weights: bool
    scales_weights: bool
    scaled_output_init: bool
    embedding_init_std: bool
    hidden_dropout: bool
    balance_each_layer: bool
    head_activation: bool
    latent_norm_eps: bool


MODEL_FOLDER = Path(__file__).parent / "model"
ADDITIONS = json.loads((MODEL_FOLDER / "config.json").read_text()).get("training_additions", {})


@inline
def auto_class():
    if When.head == "PreTraining":
        return AutoModelForPreTraining
    return AutoModelForMaskedLM if When.head == "MaskedLM" else AutoModelForCausalLM


@inline
def trained_weights():
    if When.names_weights:
        return os.environ.get("PRETRAINED_MODEL", PRETRAINED_MODEL)
    return os.environ["PRETRAINED_MODEL"]


@inline
def loaded_dtype():
    # Weights that keep their format stay mapped to their file, and take memory only once they are used.
    return "auto" if When.maps_weights else torch.float32


def build_model(config=None):
    """The model of model/config.json, with new weights unless the source starts from trained ones."""
    if When.seeds_weights:
        torch.manual_seed(SEED)  # every rank builds the same weights
    if When.pretrained:
        if config is None:  # the source starts from trained weights
            weights, config = trained_weights(), AutoConfig.from_pretrained(MODEL_FOLDER)
            return auto_class().from_pretrained(weights, config=config, torch_dtype=loaded_dtype()).train()
    else:
        config = config or AutoConfig.from_pretrained(MODEL_FOLDER)
    if When.scales_weights:
        return scale_new_weights(auto_class().from_config(config))
    else:
        return auto_class().from_config(config)


def scale_new_models():
    """From here on, from_config gives the source's initialization. from_pretrained stays as it is."""
    auto = auto_class()
    stock = auto.from_config
    auto.from_config = lambda *args, **kwargs: scale_new_weights(stock(*args, **kwargs))


def scale_new_weights(model):
    """Turns the class's initialization into the source's. Not for pretrained weights."""
    if getattr(model, "has_scaled_weights", False):
        return model
    model.has_scaled_weights, config = True, model.config
    if When.scaled_output_init:
        # The last projection of each attention and each MLP, an expert's too.
        outputs = (".o_proj", ".down_proj", ".w2", ".attention.dense", ".dense_4h_to_h", ".output.dense")
    if When.embedding_init_std:
        tables = (".embed_tokens", ".embed_in", ".wte", ".wpe", "_embeddings")
    for name, parameter in model.named_parameters():
        values = getattr(parameter, "ds_tensor", parameter).data  # ZeRO-3 keeps only a partition
        if When.scaled_output_init:
            if ADDITIONS.get("scaled_output_init") and name.removesuffix(".weight").endswith(outputs):
                values /= math.sqrt(2 * config.num_hidden_layers)
        if When.embedding_init_std:
            if ADDITIONS.get("embedding_init_std") and name.removesuffix(".weight").endswith(tables):
                values *= ADDITIONS["embedding_init_std"] / config.initializer_range
    return model


def complete_model(model):
    """Adds what model/config.json states and the stock class does not do. The weights stay as they are."""
    if not hasattr(model, "config"):
        warnings.warn(f"not a Transformers model, so it has to do this itself: {ADDITIONS}", stacklevel=3)
    elif not getattr(model, "has_additions", False):
        model.has_additions = True
        if When.hidden_dropout:
            if ADDITIONS.get("hidden_dropout"):
                add_hidden_dropout(model)
        if When.balance_each_layer:
            if ADDITIONS.get("balance_each_layer"):
                model.config.output_router_logits = True
                model.register_forward_hook(balance_each_layer, with_kwargs=True)
        if When.head_activation:
            if ADDITIONS.get("head_activation") == "gelu":
                model.cls.predictions.transform.transform_act_fn = torch.nn.GELU()
        if When.latent_norm_eps:
            for name, module in model.named_modules():
                if name.endswith(("q_a_layernorm", "kv_a_layernorm")):
                    module.variance_epsilon = ADDITIONS.get("latent_norm_eps", module.variance_epsilon)


def add_hidden_dropout(model):
    """On the embeddings, and on the output of each attention and each MLP before its residual sum."""

    def dropped(module, hidden):
        if isinstance(hidden, tuple):
            return (dropped(module, hidden[0]), *hidden[1:])
        return torch.nn.functional.dropout(hidden, ADDITIONS["hidden_dropout"], module.training)

    layers = [module for module in model.modules() if hasattr(module, "self_attn")]
    for layer in layers:
        if layer is layers[0]:
            layer.register_forward_pre_hook(dropped)
        for branch in (layer.self_attn, getattr(layer, "block_sparse_moe", None) or layer.mlp):
            branch.register_forward_hook(lambda module, inputs, output: dropped(module, output))


def balance_each_layer(model, inputs, named_inputs, output):
    """The class pools all layers' tokens for its balancing loss. This takes the mean of each layer's own."""
    if getattr(output, "loss", None) is None:
        return
    losses = []
    for logits in output.router_logits:
        if logits is not None:
            scores = logits.float().softmax(-1)
            chosen = scores.topk(model.config.num_experts_per_tok).indices
            load = torch.zeros_like(scores).scatter(-1, chosen, 1.0).mean(0)
            losses.append(len(load) * (load * scores.mean(0)).sum())
    loss = torch.stack(losses).mean()
    if named_inputs.get("num_items_in_batch") is not None:  # the Trainer then adds up a step's losses
        targets = named_inputs.get("shift_labels", named_inputs["labels"][:, 1:])
        loss = loss * (targets != -100).sum() / named_inputs["num_items_in_batch"]
    output.loss = output.loss + model.router_aux_loss_coef * (loss - output.aux_loss)
