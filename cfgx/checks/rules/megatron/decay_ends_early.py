"""The learning rate reaches its minimum long before the run ends.

The decay length counts from step 0 and includes the warm-up, so if you subtract the warm-up from it, the
decay ends that many steps too early. If `--min-lr` is 0, the steps after the decay do not change the model.
Set the decay length to the length of the run.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem
from cfgx.checks.rules.megatron._examples import example
from cfgx.checks.rules.megatron._schedule import lengths
from cfgx.checks.rules.megatron._view import MegatronView, megatron_rule

_JOB = "--lr-warmup-iters 1000 --min-lr 3e-5 --lr-decay-iters"
_WASTED = 0.02


@megatron_rule(
    "warning",
    example(f"{_JOB} 9000", f"{_JOB} 10000"),
    settings=("--lr-decay-iters", "--lr-decay-samples", "--min-lr"),
    in_front_ends=True,
)
def check(view: MegatronView) -> Iterator[Problem]:
    spans = lengths(view)
    run, decay = view.count(spans.run_flag), view.count(spans.decay_flag)
    if view["--lr-decay-style"] not in ("linear", "cosine", "WSD") or view.stated("--lr-decay-tokens"):
        return
    if run - decay <= run * _WASTED or view.stated("--train-tokens"):
        return
    said, hint = view.said(spans.decay_flag), f"Give {spans.decay_flag} {run}."
    if decay + spans.warmup == run:
        message = (
            f"{said} includes {view.said(spans.warmup_flag)}, so the learning rate is constant for the last "
            f"{run - decay}"
        )
        yield view.warn(message, hint, spans.decay_flag)
    elif not view["--min-lr"]:
        message = f"with --min-lr 0, the learning rate is 0 from {said} to {view.said(spans.run_flag)}"
        yield view.warn(message, f"{hint} Or set --min-lr above 0.", spans.decay_flag)
