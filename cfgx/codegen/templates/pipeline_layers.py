"""A Transformers decoder as the list of layers that DeepSpeed cuts into stages."""

from collections import OrderedDict

import torch
from deepspeed.pipe import TiedLayerSpec
from torch import nn

from cfgx.codegen.marks import inline


class When:
    packed: bool
    """Samples hold several documents, so each layer takes and returns a pair: its tensor, and the marks."""


def document_marks(batch):
    """For each token its position, and where its document starts. They travel with it through the stages."""
    tokens, mask = batch["input_ids"], batch.get("attention_mask")
    positions = batch.get("position_ids", torch.arange(tokens.shape[1]).expand_as(tokens))
    if mask is None or mask.ndim < 4:
        return torch.stack([positions, torch.zeros_like(positions)])
    return torch.stack([positions, (mask[:, 0] == 0).int().argmax(-1)])


class Marked(nn.Sequential):
    """Passes the marks by layers that do not need them."""

    def forward(self, pair):
        return super().forward(pair[0]), pair[1]


@inline
def plain(module):
    return Marked(module) if When.packed else module


class Tokens(nn.Module):
    """The table that the first stage looks tokens up in, and that the last stage scores them with."""

    def __init__(self, table):
        super().__init__()
        self.weight, self.table = table.weight, table

    if When.packed:

        def forward(self, pair):
            return self.table(pair[0]), pair[1]

        def logits(self, pair):
            return nn.functional.linear(pair[0], self.weight), pair[1]

    else:

        def forward(self, tokens):
            return self.table(tokens)

        def logits(self, hidden):
            return nn.functional.linear(hidden, self.weight)


class Positions(nn.Module):
    def __init__(self, table):
        super().__init__()
        self.wpe = table

    def forward(self, hidden):
        if When.packed:
            hidden, marks = hidden
            return hidden + self.wpe(marks[0]), marks
        else:
            return hidden + self.wpe.weight[: hidden.shape[1]]


class Block(nn.Module):
    """A layer that gets no padding mask, so any padding has to follow the text."""

    def __init__(self, block, config, rotary):
        super().__init__()
        self.block, self.config, self.rotary = block, config, rotary

    def forward(self, hidden):
        if When.packed:
            hidden, marks = hidden
        positions = torch.arange(hidden.shape[1], device=hidden.device)
        options = {"position_embeddings": self.rotary(hidden, positions[None])} if self.rotary else {}
        window = self.config.model_type in ("mistral", "mixtral") and self.config.sliding_window
        if When.packed:
            distance = positions[:, None] - positions
            unseen = (distance < 0) | (distance >= (window or len(positions)))
            unseen = unseen | (positions < marks[1, ..., None])
            mask = hidden.new_zeros(unseen.shape).masked_fill(unseen, torch.finfo(hidden.dtype).min)
            result = self.block(hidden, attention_mask=mask[:, None], **options)
            return result[0] if isinstance(result, tuple) else result, marks
        else:
            attention = self.config._attn_implementation
            if attention == "eager" or (attention == "sdpa" and window):  # the others are causal unasked
                distance = positions[:, None] - positions
                unseen = (distance < 0) | (distance >= (window or len(positions)))
                mask = hidden.new_zeros(unseen.shape).masked_fill(unseen, torch.finfo(hidden.dtype).min)
                options["attention_mask"] = mask[None, None]
            result = self.block(hidden, **options)
            return result[0] if isinstance(result, tuple) else result


def layers_in_a_row(model):
    """The model's own modules in a row, from token ids to logits."""
    body, table, head = model.base_model, model.get_input_embeddings(), model.get_output_embeddings()
    names = {module: name for name, module in [*model.named_children(), *body.named_children()]}

    def named(module):  # weight decay may go by the names of parameters
        modules = OrderedDict({names[module]: module})
        return Marked(modules) if When.packed else nn.Sequential(modules)

    if model.config.model_type == "gpt2":
        before, blocks, norm = [Positions(body.wpe), plain(body.drop)], body.h, body.ln_f
    elif model.config.model_type == "gpt_neox":
        before, blocks, norm = [plain(body.emb_dropout)], body.layers, body.final_layer_norm
    else:
        before, blocks, norm = [], body.layers, body.norm
    rotary = getattr(body, "rotary_emb", None)
    middle = [*before, *(Block(block, model.config, rotary) for block in blocks), named(norm)]
    return [named(table), *middle, named(head)]


def as_layers(model):
    """What DeepSpeed cuts into stages. Tied embeddings stay tied."""
    layers = layers_in_a_row(model)
    ((name, table),) = layers[0].named_children()
    if model.get_output_embeddings().weight is table.weight:
        layers[0] = TiedLayerSpec(name, Tokens, table)
        layers[-1] = TiedLayerSpec(name, Tokens, table, forward_fn=Tokens.logits)
    return layers
