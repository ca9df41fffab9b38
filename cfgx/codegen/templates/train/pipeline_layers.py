"""A Hugging Face GPT-2 or Llama-like model as the list of layers that DeepSpeed cuts into stages."""

import torch
from deepspeed.pipe import TiedLayerSpec
from torch import nn


class Tokens(nn.Module):
    """The table that the first stage looks tokens up in, and that the last stage scores them with."""

    def __init__(self, weight):
        super().__init__()
        self.weight = weight

    def forward(self, tokens):
        return nn.functional.embedding(tokens, self.weight)

    def logits(self, hidden):
        return nn.functional.linear(hidden, self.weight)


class Positions(nn.Module):
    def __init__(self, table, dropout):
        super().__init__()
        self.table, self.dropout = table, dropout

    def forward(self, hidden):
        return self.dropout(hidden + self.table.weight[: hidden.shape[1]])


class Block(nn.Module):
    """Given no mask, scaled dot-product attention is causal."""

    def __init__(self, block, rotary=None):
        super().__init__()
        self.block, self.rotary = block, rotary

    def forward(self, hidden):
        options = {}
        if self.rotary is not None:
            positions = torch.arange(hidden.shape[1], device=hidden.device)[None]
            options["position_embeddings"] = self.rotary(hidden, positions)
        result = self.block(hidden, **options)
        return result[0] if isinstance(result, tuple) else result


def as_layers(model):
    if model.config._attn_implementation != "sdpa":
        raise NotImplementedError("these layers pass no causal mask, so they need sdpa attention")
    body = model.base_model
    if model.config.model_type == "gpt2":
        middle = [Positions(body.wpe, body.drop), *map(Block, body.h), body.ln_f]
    else:
        middle = [*(Block(layer, body.rotary_emb) for layer in body.layers), body.norm]
    if not model.config.tie_word_embeddings:
        return [model.get_input_embeddings(), *middle, model.lm_head]
    weight = model.get_input_embeddings().weight
    first = TiedLayerSpec("tokens", Tokens, weight)
    return [first, *middle, TiedLayerSpec("tokens", Tokens, weight, forward_fn=Tokens.logits)]
