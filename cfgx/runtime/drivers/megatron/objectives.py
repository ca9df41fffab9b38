"""What Megatron's pretrain_gpt.py and pretrain_bert.py add to the library: a model, a step and a loss."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import torch
from megatron.core.models.bert.bert_layer_specs import bert_layer_local_spec
from megatron.core.models.bert.bert_model import BertModel
from megatron.training.losses import language_model_loss

from .. import tiny
from ..own_samples import own_batch
from ..protocol import Observed
from ..trainee import Trainee
from .weights import MegatronWeights

Batch = dict[str, torch.Tensor]


class MegatronTrainee(Trainee):
    """A model that Megatron builds from the job's own flags."""

    is_own = True

    def __init__(self, weights: MegatronWeights, args: Any, *, is_bert: bool, ragged: bool) -> None:
        super().__init__(ragged)
        self._is_bert, self._has_order = is_bert, args.bert_binary_head
        self._weights = weights

    def weights(self) -> Mapping[str, torch.Tensor]:
        return self._weights.initial

    def report(self, observed: Observed) -> None:
        observed.spreads, observed.dropout = self._weights.spreads, self.dropout.rates

    def batch(self, indices: list[int]) -> Batch:
        return own_batch(indices, ragged=self.ragged, masked=self._is_bert, has_order=self._has_order)


def bert_model(args: Any, config: Any, **place: Any) -> Any:
    return BertModel(
        config=config,
        num_tokentypes=2 if args.bert_binary_head else 0,
        transformer_layer_spec=bert_layer_local_spec,
        vocab_size=tiny.VOCABULARY,
        max_sequence_length=args.max_position_embeddings,
        share_embeddings_and_output_weights=not args.untie_embeddings_and_output_weights,
        add_binary_head=args.bert_binary_head,
        **place,
    )


def logits(model: Any, batch: Batch) -> torch.Tensor:
    """Of all heads, in a row."""
    tokens = batch["input_ids"]
    if isinstance(model, BertModel):
        heads = model(tokens, batch["attention_mask"], batch.get("token_type_ids"))
        return torch.cat([head.flatten() for head in heads if head is not None])
    return model(tokens, _positions(tokens), None).flatten()


def forward_step(device: str, length: int, is_bert: bool) -> Callable[[Iterator[Batch], Any], Any]:
    """`length` is that of Megatron's inputs. It is given the labels already shifted."""

    def step(batches: Iterator[Batch], model: Any) -> tuple[Any, Any]:
        batch = {key: value.to(device) for key, value in next(batches).items()}
        tokens, labels = batch["input_ids"][:, :length].contiguous(), batch["labels"]
        if is_bert:
            output = model(tokens, batch["attention_mask"], batch.get("token_type_ids"), labels.clamp(min=0))
            return output, partial(_bert_loss, labels != tiny.IGNORED, batch.get("next_sentence_label"))
        labels = torch.nn.functional.pad(labels[:, 1:], (0, 1), value=tiny.IGNORED)[:, :length].contiguous()
        output = model(tokens, _positions(tokens), None, labels=labels.clamp(min=0))
        return output, partial(language_model_loss, labels != tiny.IGNORED)

    return step


def _positions(tokens: torch.Tensor) -> torch.Tensor:
    return torch.arange(tokens.shape[1], device=tokens.device).expand_as(tokens)


def _bert_loss(counted: Any, order: Any, output: Any) -> tuple[Any, dict[str, Any]]:
    token_losses, order_logits = output
    loss = (token_losses.float() * counted).sum() / counted.sum()
    if order_logits is not None:
        loss = loss + torch.nn.functional.cross_entropy(order_logits.float(), order)
    return loss, {"lm loss": loss.detach().clone()}
