"""The number of query groups does not fit the number of heads or the tensor parallel size.

The number of groups must divide the number of heads, and the tensor parallel size must divide the number of
groups. Since 0.16, the number of groups may divide the tensor parallel size instead.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

from cfgx.checks.rule import Problem
from cfgx.checks.rules.megatron._examples import example
from cfgx.checks.rules.megatron._view import TP, MegatronView, Undecided, megatron_rule
from cfgx.checks.trials import offer
from cfgx.frameworks import megatron
from cfgx.frameworks import megatron_refusals as refusals

_GROUPS, _HEADS = "--num-query-groups", "--num-attention-heads"
_ON = f"--group-query-attention {_GROUPS}"


@megatron_rule(
    "error", example(f"{_ON} 8", f"{_ON} 6"), settings=(_GROUPS, "--num-key-value-heads", _HEADS, TP)
)
def check(view: MegatronView) -> Iterator[Problem]:
    name = "--num-key-value-heads" if view.args.is_mds else _GROUPS
    if not view.args.is_mds and not view["--group-query-attention"]:
        return
    groups = view.count(name)
    with suppress(Undecided):
        if (heads := view.count(_HEADS)) % groups:
            message = f"{view.said(_HEADS)} is not a multiple of {view.said(name)}"
            yield from view.refuse(message, offer(("{} groups", view.dividing(name, heads))), name)
    if groups % (tensor := view.count(TP)):
        message = f"{view.said(name)} is not a multiple of {view.said(TP)}"
        hint = offer(("a tensor parallel size of {}", view.dividing(TP, groups)))
        when = megatron.ALWAYS if tensor % groups else refusals.EACH_TENSOR_RANK_NEEDS_A_QUERY_GROUP
        yield from view.refuse(message, hint, name, TP, when=when)
