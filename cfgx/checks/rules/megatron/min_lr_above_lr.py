"""The minimum or the initial learning rate is above the peak learning rate.

It happens when `--lr` is lowered for fine-tuning and `--min-lr` is not. Megatron stops with an assertion that
has no message. Lower the value that the finding names.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem
from cfgx.checks.rules.megatron._examples import example
from cfgx.checks.rules.megatron._view import MegatronView, megatron_rule


@megatron_rule(
    "error",
    example("--min-lr 1e-3", "--min-lr 3e-5"),
    settings=("--min-lr", "--lr-warmup-init", "--lr"),
    in_front_ends=True,
)
def check(view: MegatronView) -> Iterator[Problem]:
    for name in ("--min-lr", "--lr-warmup-init"):
        checked = view.stated(name) and view.stated("--lr") and (name == "--min-lr" or view.trains)
        if checked and view[name] > view["--lr"]:
            yield from view.refuse(
                f"{view.said(name)} is above {view.said('--lr')}", f"Lower {name}.", name, "--lr"
            )
