"""A flag has no value, or one of the wrong type.

The parser does not accept `1e3` or `1000.0` as an integer. A value is also missing if it comes from an empty
shell variable. Give the flag a value of the type that it expects.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem
from cfgx.checks.rules.megatron._examples import example
from cfgx.checks.rules.megatron._view import MegatronView, megatron_rule


@megatron_rule("error", example("--train-iters 1e4", "--train-iters 10000"), in_front_ends=True)
def check(view: MegatronView) -> Iterator[Problem]:
    return view.subject.reported("invalid-flag-value")
