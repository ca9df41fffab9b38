"""A flag is given twice with different values, and only the last value is used.

The parser silently ignores the first value. This is easy to miss when the command line is built from several
variables. Remove one of the two.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem
from cfgx.checks.rules.megatron._examples import example
from cfgx.checks.rules.megatron._view import MegatronView, megatron_rule


@megatron_rule("warning", example("--seed 1 --seed 2", "--seed 2"))
def check(view: MegatronView) -> Iterator[Problem]:
    for earlier, later in view.args.overridden:
        if earlier.texts is None or later.texts is None or (later.key and later.key.action == "append"):
            continue
        if earlier.value == later.value and earlier.value is not True:
            continue
        if (
            earlier.key is not None
            and earlier.key is later.key
            and earlier.key.action != "boolean"
            and not later.texts
        ):
            continue
        first, second = (" ".join([flag.name, *(flag.texts or ())]) for flag in (earlier, later))
        message = f"{first:.80} is overridden by {second:.80}, which comes later"
        yield Problem(
            message,
            earlier.position,
            f"Remove one of the two; the other is at {later.position}.",
            about=(earlier.name, later.name),
        )
