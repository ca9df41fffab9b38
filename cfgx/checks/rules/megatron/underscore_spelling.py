"""A flag is spelled with underscores where Megatron has hyphens.

Only some forks accept underscores. cfgx reads the flag as if it had hyphens. Write it with hyphens.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem
from cfgx.checks.rules.megatron._examples import example
from cfgx.checks.rules.megatron._view import MegatronView, megatron_rule
from cfgx.editing.changes import Rename


@megatron_rule("error", example("--weight_decay 0.1", "--weight-decay 0.1"), fixable=True)
def check(view: MegatronView) -> Iterator[Problem]:
    flags = [flag for flag in view.args.flags if flag.name != flag.spelling and "_" in flag.name]
    flags = [flag for flag in flags if not view.program.definer(flag.name)]
    certain = view.args.parser_is_known
    for flag in flags if certain else flags[:1]:
        yield Problem(
            f"{flag.name} is read as {flag.spelling}; only a fork accepts underscores instead of hyphens",
            flag.position,
            "Use hyphens.",
            (Rename(flag.name, flag.spelling),) if certain else (),
            "error" if certain else "warning",
            about=(flag.name,),
        )
