"""A flag that Megatron cannot run without is missing.

Megatron checks the model's sizes and the micro-batch size at start-up. A missing `--lr` or run length passes
validation, but the job crashes when the optimizer or its schedule is built. From 0.16 to 0.19
`--eval-interval` has no default, and the data loaders divide by it.

This is a warning unless the release is pinned and the program is one of Megatron's own. It is also a warning
for an excerpt that states no model at all.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem
from cfgx.checks.rules.megatron._examples import example
from cfgx.checks.rules.megatron._view import MegatronView, megatron_rule
from cfgx.frameworks import megatron_refusals as refusals

_SHAPE = ("--num-layers", "--hidden-size", "--num-attention-heads")
_ALWAYS = (
    ("--micro-batch-size", "--batch-size"),
    ("--num-layers", "--encoder-num-layers", "--hybrid-layer-pattern", "--hybrid-override-pattern"),
    ("--hidden-size",),
    ("--num-attention-heads",),
    ("--seq-length", "--encoder-seq-length"),
    ("--max-position-embeddings",),
)
_TO_TRAIN = (("--lr",), ("--train-iters", "--train-samples"))


@megatron_rule(
    "error",
    example("", "--lr 3e-4", without="--lr"),
    settings=tuple(names[0] for names in (*_ALWAYS, *_TO_TRAIN)),
)
def check(view: MegatronView) -> Iterator[Problem]:
    if view.is_open or view.args.is_fork or view.args.hidden is not None or not view.program.is_stock:
        return
    wanted = [*_ALWAYS, *(_TO_TRAIN if view.trains else ())]
    if view.trains and view.does(refusals.EVAL_INTERVAL_IS_REQUIRED) and not view.stated("--full-validation"):
        wanted.append(("--eval-interval",))
    missing = [names for names in wanted if not view.stated(*names)]
    if missing:
        listed = ", ".join(" or ".join(names) if names in _TO_TRAIN else names[0] for names in missing)
        certain = view.args.pinned and view.stated(*_SHAPE)
        hint = "Add it." if len(missing) == 1 else "Add them."
        yield Problem(f"the job lacks {listed}", view.at(), hint, severity="error" if certain else "warning")
