"""The lengths of a schedule, in the unit that the run is counted in."""

from typing import NamedTuple

from cfgx.checks.rules.megatron._view import MegatronView, Undecided
from cfgx.frameworks import megatron

FRACTION = "--lr-warmup-fraction"


class Lengths(NamedTuple):
    """The flags that give a schedule's lengths, and the warm-up that they come to."""

    unit: str
    run_flag: str
    decay_flag: str
    warmup_flag: str
    warmup: float


def lengths(view: MegatronView) -> Lengths:
    if (
        not view.trains
        or view.does(megatron.HAS_FIRST_SCHEDULER)
        or not view.stated("--train-iters", "--train-samples")
    ):
        raise Undecided
    unit = "iters" if view.stated("--train-iters") else "samples"
    horizon = ["--max-steps"] if view.does(megatron.MAX_STEPS_SETS_DECAY) else []
    decay = view.args.first(*horizon, f"--lr-decay-{unit}", f"--train-{unit}")
    name = FRACTION if view.stated(FRACTION) else f"--lr-warmup-{unit}"
    warmup = view[name] * view.count(decay) if name == FRACTION else view[name] or 0
    return Lengths(unit, f"--train-{unit}", decay, name, warmup)
