"""A Llama-style model trains with Megatron's default dropout of 0.1.

Such models are trained without dropout elsewhere. Weights imported from another framework therefore start
with a higher loss, and there is no warning. Set `--hidden-dropout` and `--attention-dropout` explicitly.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem
from cfgx.checks.rules.megatron._examples import example
from cfgx.checks.rules.megatron._view import MegatronView, megatron_rule

_NAMES = ("--hidden-dropout", "--attention-dropout")
_LLAMA = "--swiglu --ffn-hidden-size 2048 --normalization RMSNorm --position-embedding-type rope"


@megatron_rule(
    "warning", example(_LLAMA, f"{_LLAMA} --hidden-dropout 0 --attention-dropout 0"), settings=_NAMES
)
def check(view: MegatronView) -> Iterator[Problem]:
    missing = [name for name in _NAMES if not view.stated(name)]
    model = view.subject.plan.model
    signs = (model.activation == "swiglu") + (model.norm == "rmsnorm") + (model.positions == "rope")
    if missing and signs >= 2 and not view.is_open and view.trains:
        verb = "default" if len(missing) > 1 else "defaults"
        message = f"{' and '.join(missing)} {verb} to 0.1, but a Llama-style model has no dropout"
        hint = f"Give {' '.join(f'{name} 0' for name in missing)}, or set 0.1 explicitly if you want dropout."
        yield view.warn(message, hint, "--swiglu", "--normalization")
