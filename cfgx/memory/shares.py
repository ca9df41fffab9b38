"""How many of a model's parameters each rank holds."""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from cfgx.memory.facts import MemoryFacts
from cfgx.memory.layers import Layers
from cfgx.models import parameters
from cfgx.models.architecture import Architecture
from cfgx.models.parameters import ModelParameter


class Share(NamedTuple):
    """What one rank of a pipeline stage has of the model, in parameters."""

    whole: float
    shard: float
    """Its part of `whole`, once that is divided among its replicas."""
    layer: float
    """The largest unit that is gathered at once."""
    tensor: float
    """The largest single tensor."""
    tensors: int
    ends: float
    """The embeddings and the head, among `whole`."""


def count_parameters(model: Architecture, layers: Layers) -> int:
    sizes = _layer_sizes(model, 1, 1) + _predicting(model, layers, 1, 1)
    return round(_ends(model, first=True, last=True, tensor=1) + sum(map(sum, sizes)))


def stage_layers(facts: MemoryFacts, layers: Layers, depth: int) -> list[range]:
    """Each pipeline stage's layers. Interleaving deals them out in another order, but in the same numbers."""
    stages = facts.pipeline
    counts = layers.stated_stages(depth) if stages > 1 else {}
    free = [stage for stage in range(stages) if stage not in counts]
    each, over = divmod(max(0, depth - sum(counts.values())), len(free) or 1)
    # The stages in the middle take what is left over, since those at the ends have the embeddings.
    middle_first = sorted(free, key=lambda stage: abs(2 * stage - stages + 1))
    counts |= {stage: each + (place < over) for place, stage in enumerate(middle_first)}
    if stages > 1 and layers.has_unread_stages():
        facts.assume("The layers are spread evenly over the stages; the job's own split is not read.")
    spans, start = [], 0
    for stage in range(stages):
        spans.append(range(start, start := min(depth, start + counts[stage])))
    return spans


def share_of(
    facts: MemoryFacts, layers: Layers, model: Architecture, stage: int, span: range, scale: float
) -> Share:
    """`scale` is the size that the user gave, over that of `model`."""
    tensor, split = facts.tensor, facts.expert * layers.expert_tensor()
    sizes = _layer_sizes(model, tensor, split)[span.start : span.stop]
    is_last = stage == facts.pipeline - 1
    if is_last:
        sizes += _predicting(model, layers, tensor, split)
    embeds = stage == 0 or (is_last and layers.predicted_ahead() > 0)
    ends = _ends(model, first=embeds, last=is_last, tensor=tensor)
    common, experts = ends + sum(size for size, _ in sizes), sum(size for _, size in sizes)
    shard = common / facts.replicas + experts / max(1, facts.world // (facts.pipeline * split))
    table = model.vocab * model.embedding_size / tensor if ends else 0
    linears = 7 if model.gated else 6
    in_layer = linears * (2 if model.bias else 1) + (4 if model.norm == "layernorm" else 2)
    return Share(
        (common + experts) * scale,
        shard * scale,
        max([table, *map(sum, sizes)]),
        max(table, model.hidden * model.ffn / tensor),
        len(span) * in_layer + 3,
        ends * scale,
    )


def _on_rank(tensors: Iterable[ModelParameter], ranks: int) -> float:
    whole = split = 0
    for each in tensors:
        if each.is_split:
            split += each.size
        else:
            whole += each.size
    return whole + split / ranks


@lru_cache(maxsize=16)  # every stage and every remedy asks
def _layer_sizes(model: Architecture, tensor: int, expert_split: int) -> list[tuple[float, float]]:
    """One rank's parameters of each layer: those that all replicas hold, and those of its experts."""
    experts = model.experts * _on_rank(parameters.in_expert(model), 1) / expert_split
    return [
        (_on_rank(parameters.in_layer(model, layer), tensor), experts if model.has_experts(layer) else 0)
        for layer in range(model.depth)
    ]


def _predicting(
    model: Architecture, layers: Layers, tensor: int, expert_split: int
) -> list[tuple[float, float]]:
    """Multi-token prediction's layers: like the last, with three norms and a matrix that joins two inputs."""
    common, experts = _layer_sizes(model, tensor, expert_split)[-1]
    norms = 3 * model.hidden * (2 if model.norm == "layernorm" else 1)
    return [(common + norms + 2 * model.hidden**2 / tensor, experts)] * layers.predicting_layers()


def _ends(model: Architecture, *, first: bool, last: bool, tensor: int) -> float:
    """The embeddings, and the final norm and head. A last stage keeps a copy of a tied embedding."""
    size = _on_rank(parameters.before_layers(model), tensor) if first else 0
    if last:
        size += _on_rank(parameters.after_layers(model._replace(tied=model.tied and first)), tensor)
    return size
