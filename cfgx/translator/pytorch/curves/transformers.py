"""The curves of the scheduler factories of Transformers."""

from __future__ import annotations

from collections.abc import Callable

from cfgx.base.values import Unknown
from cfgx.translator.pytorch.curves.curve import Curve


def _with_warm_up(decay: str) -> Callable[[Curve], None]:
    def read(curve: Curve) -> None:
        curve.warm_up("num_warmup_steps", 0, "num_warmup_steps", lambda steps: steps)
        curve.fix({"schedule.decay": decay})
        if decay == "constant":
            curve.arguments.ignore("a constant schedule never reads it", "num_training_steps")
            return
        curve.take("schedule.decay_start", "num_warmup_steps")
        curve.take("schedule.decay_end", "num_training_steps")
        curve.fix({"schedule.min_lr": 0})
        if decay == "polynomial":
            curve.draft.take("schedule.min_lr", curve.arguments.default("lr_end", 1e-7))
            curve.draft.take("schedule.power", curve.arguments.default("power", 1.0))
        if decay == "cosine":
            curve.arguments.default("num_cycles", 0.5)
            curve.fix({"schedule.runs_on": True})
            if curve.value("num_cycles") != 0.5:
                names = ("num_warmup_steps", "num_training_steps", "num_cycles")
                formula = "the end of the first half cycle"
                curve.derive(
                    "schedule.decay_end",
                    formula,
                    lambda warm, total, cycles: warm + (total - warm) / (2 * cycles),
                    *names,
                )

    return read


def _constant(curve: Curve) -> None:
    curve.fix({"schedule.warmup": "none", "schedule.decay": "constant"})
    curve.arguments.ignore("a constant schedule never reads it", "num_warmup_steps", "num_training_steps")


_BY_NAME = {
    "constant": _constant,
    "constant_with_warmup": _with_warm_up("constant"),
    **{decay: _with_warm_up(decay) for decay in ("linear", "cosine", "polynomial")},
}


def _by_name(curve: Curve) -> None:
    name = curve.value("name")
    if not isinstance(name, str) or name not in _BY_NAME or not curve.is_zero("scheduler_specific_kwargs"):
        return curve.give_up(
            name.reason if isinstance(name, Unknown) else f"cfgx cannot translate the schedule {name!r}"
        )
    curve.draft.link("schedule.decay", curve.arguments["name"])
    return _BY_NAME[name](curve)


READERS: dict[str, Callable[[Curve], None]] = {
    "get_scheduler": _by_name,
    "get_constant_schedule": _constant,
    "get_constant_schedule_with_warmup": _with_warm_up("constant"),
    "get_linear_schedule_with_warmup": _with_warm_up("linear"),
    "get_cosine_schedule_with_warmup": _with_warm_up("cosine"),
    "get_polynomial_decay_schedule_with_warmup": _with_warm_up("polynomial"),
}
