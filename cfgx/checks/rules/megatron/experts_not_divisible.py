"""The experts cannot be split evenly across ranks or groups, or there are fewer than the router selects.

Each expert-parallel rank holds whole experts, and so does each group of the router. Change the number of
experts, or the other value that the finding names.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem
from cfgx.checks.rules.megatron._examples import example
from cfgx.checks.rules.megatron._view import (
    EP,
    MegatronView,
    megatron_rule,
)
from cfgx.checks.trials import offer
from cfgx.frameworks import megatron

_EXPERTS, _GROUPS, _TOPK = "--num-experts", "--moe-router-num-groups", "--moe-router-topk"
_JOB = f"--moe-aux-loss-coeff 0.01 {EP} 4"
_GROUP_TOPK = "--moe-router-group-topk"


@megatron_rule(
    "error",
    example(f"{_JOB} {_EXPERTS} 6", f"{_JOB} {_EXPERTS} 8"),
    settings=(_EXPERTS, EP, _GROUPS, _TOPK, _GROUP_TOPK),
)
def check(view: MegatronView) -> Iterator[Problem]:
    if view.args.is_mds:
        return
    experts = view.count(_EXPERTS)
    for name in (EP, *([_GROUPS] if view[_GROUP_TOPK] and view[_GROUPS] else [])):
        if experts % (parts := view.count(name)):
            message = f"{view.said(_EXPERTS)} is not a multiple of {view.said(name)}"
            hint = offer(
                (f"{name} {{}}", view.dividing(name, experts)), ("{} experts", view.multiple(_EXPERTS, parts))
            )
            yield from view.refuse(message, hint, name)
    for chosen, among in ((_TOPK, _EXPERTS), (_GROUP_TOPK, _GROUPS)):
        if view.does(megatron.HAS_TOP_K_ROUTER) and view[chosen] and view.count(chosen) > view.count(among):
            message = f"{view.said(chosen)} is above {view.said(among)}"
            yield from view.refuse(
                message, f"Use at most {view[among]}.", chosen, among, when=megatron.HAS_TOP_K_ROUTER
            )
