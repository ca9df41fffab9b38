"""A word on the command line does not belong to any flag.

Megatron's boolean flags take no value, so `--bf16 true` and `--group-query-attention 8` cause a parser error.
So does a value that the shell splits, or a space after a backslash. Remove the word or the space, or put the
value in quotes.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem
from cfgx.checks.rules.megatron._examples import example
from cfgx.checks.rules.megatron._view import MegatronView, megatron_rule


@megatron_rule("error", example("--group-query-attention 4", "--group-query-attention --num-query-groups 4"))
def check(view: MegatronView) -> Iterator[Problem]:
    return view.subject.reported("stray-word")
