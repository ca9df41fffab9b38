"""Optimizer offload lacks one of its three flags.

`--optimizer-cpu-offload` needs `--use-precision-aware-optimizer`, which in turn needs
`--use-distributed-optimizer`. Add the missing flags. Neither changes the results while the optimizer state
stays in fp32.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem
from cfgx.checks.rules.megatron._examples import example
from cfgx.checks.rules.megatron._view import MegatronView, megatron_rule
from cfgx.editing.changes import Set

_OFFLOAD, _AWARE, _SHARDED = (
    "--optimizer-cpu-offload",
    "--use-precision-aware-optimizer",
    "--use-distributed-optimizer",
)


@megatron_rule(
    "error",
    example(_OFFLOAD, f"{_OFFLOAD} {_AWARE} {_SHARDED}"),
    settings=(_OFFLOAD, _AWARE, _SHARDED),
    fixable=True,
)
def check(view: MegatronView) -> Iterator[Problem]:
    if view[_OFFLOAD] and not view[_AWARE]:
        missing = [_AWARE] if view[_SHARDED] or view["--use-megatron-fsdp"] else [_AWARE, _SHARDED]
        safe = view["--optimizer"] == "adam" and not view["--use-torch-fsdp2"]
        fix = tuple(Set(name, True) for name in missing if safe)
        listed = " and ".join(missing)
        yield from view.refuse(f"{_OFFLOAD} needs {listed}", f"Add {listed}.", _OFFLOAD, fix=fix)
