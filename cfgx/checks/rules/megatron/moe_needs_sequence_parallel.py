"""A mixture of experts with tensor parallelism lacks `--sequence-parallel`.

Without it each tensor-parallel rank would send the same tokens to the experts. Recent releases pass
validation, but raise an error in the first forward pass of training. Add the flag. This is based on the
source code of the expert layer.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem
from cfgx.checks.rules.megatron._examples import example
from cfgx.checks.rules.megatron._view import EP, TP, MegatronView, megatron_rule
from cfgx.editing.changes import Set
from cfgx.frameworks import megatron_refusals as refusals

_JOB = f"--num-experts 8 --moe-aux-loss-coeff 0.01 --disable-bias-linear {TP} 2"
_SWITCH = "--sequence-parallel"


@megatron_rule(
    "error", example(_JOB, f"{_JOB} {_SWITCH}"), settings=("--num-experts", TP, _SWITCH), fixable=True
)
def check(view: MegatronView) -> Iterator[Problem]:
    if view["--num-experts"] and view.count(TP) > 1 and not view[_SWITCH] and view.trains:
        message = f"{view.said('--num-experts')} with {view.said(TP)} needs {_SWITCH}"
        fix = () if view.stated("--distribute-saved-activations") else (Set(_SWITCH, True),)
        when = (
            refusals.EXPERT_PARALLEL_NEEDS_SEQUENCE_PARALLEL
            if view.count(EP) > 1
            else refusals.EXPERTS_NEED_SEQUENCE_PARALLEL
        )
        yield from view.refuse(message, f"Add {_SWITCH}.", TP, when=when, fix=fix)
