"""A schedule lacks one of its values, or has one that it cannot use.

WSD needs the length of its final decay, in the same unit as the length of the run. A weight decay that grows
needs both a start and an end value, and a constant weight decay accepts neither.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

from cfgx.checks.rule import Problem
from cfgx.checks.rules.megatron._examples import example
from cfgx.checks.rules.megatron._schedule import lengths
from cfgx.checks.rules.megatron._view import MegatronView, Undecided, megatron_rule
from cfgx.frameworks import megatron
from cfgx.frameworks import megatron_refusals as refusals

_STYLE, _START, _END = "--weight-decay-incr-style", "--start-weight-decay", "--end-weight-decay"
_WSD = "--lr-decay-style WSD"


@megatron_rule(
    "error",
    example(_WSD, f"{_WSD} --lr-wsd-decay-iters 1000"),
    settings=(
        "--lr-decay-style",
        "--lr-wsd-decay-iters",
        "--lr-wsd-decay-samples",
        _STYLE,
        _START,
        _END,
        "--max-steps",
    ),
)
def check(view: MegatronView) -> Iterator[Problem]:
    with suppress(Undecided):
        yield from _weight_decay(view)
    name = f"--lr-wsd-decay-{lengths(view).unit}"
    if view["--lr-decay-style"] == "WSD" and not view.stated(name, "--max-steps"):
        yield from view.refuse(
            f"{_WSD} needs {name}", "Give the length of the final decay.", "--lr-decay-style"
        )
    if view.count("--max-steps") < view.count("--train-iters"):
        message = f"{view.said('--max-steps')} is below {view.said('--train-iters')}"
        hint = "This flag sets the length of the schedule, not the length of the run. Raise it, or remove it."
        yield from view.refuse(message, hint, "--max-steps")


def _weight_decay(view: MegatronView) -> Iterator[Problem]:
    if view[_STYLE] == "constant":
        for name in filter(view.stated, (_START, _END)):
            when = (
                refusals.CONSTANT_DECAY_REFUSES_EQUAL_ENDS
                if view[name] == view["--weight-decay"]
                else megatron.ALWAYS
            )
            message = f"{view.said(name)} needs a {_STYLE} other than constant"
            yield from view.refuse(message, f"Give {_STYLE} linear, or remove it.", name, when=when)
    elif missing := [name for name in (_START, _END) if not view.stated(name)]:
        yield from view.refuse(
            f"{view.said(_STYLE)} needs {' and '.join(missing)}",
            "Set both the start and the end value.",
            _STYLE,
        )
    elif view[_START] > view[_END] and view.trains:
        message = f"{view.said(_START)} is above {view.said(_END)}"
        yield from view.refuse(
            message,
            "The weight decay can only increase. Lower the start value, or raise the end value.",
            _START,
        )
