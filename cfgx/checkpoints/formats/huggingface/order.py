"""The order of a user's parameters, from that in which the script's classes assign their attributes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

# The classes of torch.nn that have several parameters or children.
_TORCH = (
    ("weight", "bias"),
    (
        "in_proj_weight",
        "q_proj_weight",
        "k_proj_weight",
        "v_proj_weight",
        "in_proj_bias",
        "bias_k",
        "bias_v",
        "out_proj",
    ),
    ("self_attn", "multihead_attn", "linear1", "linear2", "norm1", "norm2", "norm3"),
    ("layers", "norm"),
)


def declared_order(names: Iterable[str], classes: Sequence[Sequence[str]]) -> list[str] | None:
    """None unless the classes that have all of a module's attributes agree, for every module."""
    inside: dict[str, list[str]] = defaultdict(list)
    for name in names:
        attribute, _, rest = name.partition(".")
        inside[attribute].append(rest)
    own = [attribute for attribute, rests in inside.items() if rests == [""]]
    children = [attribute for attribute in inside if attribute not in own]
    fitting = [each for each in (*classes, *_TORCH) if inside.keys() <= set(each)]
    found = []
    for attributes in (own, children):  # a module lists its own parameters first
        if len(attributes) < 2 or all(each.isdigit() for each in attributes):
            orders = {tuple(sorted(attributes, key=lambda each: (len(each), each)))}
        else:
            orders = {tuple(sorted(attributes, key=each.index)) for each in fitting}
        if len(orders) != 1:
            return None
        for attribute in orders.pop():
            rests = [""] if attribute in own else declared_order(inside[attribute], classes)
            if rests is None:
                return None
            found += [f"{attribute}.{rest}" if rest else attribute for rest in rests]
    return found
