"""Nothing balances the load of the experts.

The default balancing is an auxiliary loss, but its weight defaults to 0. The router can then send all tokens
to a few experts. Set `--moe-aux-loss-coeff`, for example to 0.01.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem
from cfgx.checks.rules.megatron._examples import example
from cfgx.checks.rules.megatron._pairs import holds
from cfgx.checks.rules.megatron._view import MegatronView, megatron_rule
from cfgx.frameworks import megatron

_WEIGHT, _KIND = "--moe-aux-loss-coeff", "--moe-router-load-balancing-type"
_OTHERWISE = "--moe-router-enable-expert-bias | --moe-router-force-load-balancing"


@megatron_rule(
    "warning",
    example("--num-experts 8", f"--num-experts 8 {_WEIGHT} 0.01"),
    settings=(_WEIGHT, _KIND),
    when=megatron.HAS_TOP_K_ROUTER,
)
def check(view: MegatronView) -> Iterator[Problem]:
    if view.stated(_WEIGHT) or view.is_open or not view["--num-experts"] or holds(view, _OTHERWISE):
        return
    if view.trains and "aux_loss" in str(view[_KIND]):
        message = f"{_WEIGHT} defaults to 0, so {view.said(_KIND)} has no effect"
        yield view.warn(message, f"Give {_WEIGHT}, such as 0.01, or {_KIND} none.", _KIND, "--num-experts")
