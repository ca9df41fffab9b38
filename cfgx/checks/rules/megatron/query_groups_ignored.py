"""One of the two flags of grouped-query attention is missing.

`--num-query-groups` has no effect without `--group-query-attention`: every head keeps its own keys and
values. `--group-query-attention` alone gives a single group. Set both flags.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem
from cfgx.checks.rules.megatron._examples import example
from cfgx.checks.rules.megatron._view import MegatronView, megatron_rule

_GROUPS, _SWITCH = "--num-query-groups", "--group-query-attention"


@megatron_rule("warning", example(f"{_GROUPS} 4", f"{_GROUPS} 4 {_SWITCH}"), settings=(_GROUPS, _SWITCH))
def check(view: MegatronView) -> Iterator[Problem]:
    if view.is_open or view.stated("--multi-latent-attention"):
        return
    if view[_SWITCH] and not view.stated(_GROUPS, "--num-key-value-heads"):
        message = f"{_SWITCH} without {_GROUPS} gives one group for all heads"
        yield view.warn(message, f"Set {_GROUPS} explicitly.", _SWITCH)
    elif view.stated(_GROUPS) and not view[_SWITCH] and view[_GROUPS] != view["--num-attention-heads"]:
        message = f"{view.said(_GROUPS)} has no effect without {_SWITCH}"
        yield view.warn(
            message, f"Add {_SWITCH}. Checkpoints that were saved without it will then not load.", _GROUPS
        )
