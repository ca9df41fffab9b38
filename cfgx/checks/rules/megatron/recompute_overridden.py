"""`--recompute-activations` turns full activation recomputation into selective recomputation.

The flag overwrites `--recompute-granularity` with `selective`, which recomputes only the core of attention
and saves far less memory. Megatron prints no warning. Remove the flag if you want full recomputation.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem
from cfgx.checks.rules.megatron._examples import example
from cfgx.checks.rules.megatron._view import MegatronView, megatron_rule

_SWITCH, _GRANULARITY = "--recompute-activations", "--recompute-granularity"


@megatron_rule(
    "warning",
    example(
        f"{_SWITCH} {_GRANULARITY} full",
        f"{_GRANULARITY} full --recompute-method uniform --recompute-num-layers 1",
    ),
    settings=(_SWITCH, _GRANULARITY),
)
def check(view: MegatronView) -> Iterator[Problem]:
    if view[_SWITCH] and view.args.value(_GRANULARITY) == "full" and not view["--checkpoint-activations"]:
        message = f"{_SWITCH} turns {_GRANULARITY} full into selective, which saves far less memory"
        yield view.warn(message, "Remove one of the two.", _GRANULARITY)
