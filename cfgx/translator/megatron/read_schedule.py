"""The learning rate at every step: today's scheduler, Megatron-DeepSpeed's token clock, and the first one."""

from __future__ import annotations

import math
import operator
from typing import Any

from cfgx.base.values import Unknown
from cfgx.frameworks import megatron
from cfgx.schemas.key_types import PlanKey
from cfgx.translator.arithmetic import compute
from cfgx.translator.megatron.arguments import MegatronArguments
from cfgx.translator.megatron.read_batch import Clock
from cfgx.translator.reading import Setting

STYLE = "--lr-decay-style"
WSD_SHAPES = {"exponential": "halving", "linear": "linear", "cosine": "cosine", "minus_sqrt": "sqrt"}
_SHAPES = {
    "constant": "constant",
    "linear": "linear",
    "cosine": "cosine",
    "inverse-square-root": "inverse-sqrt",
}
_FRACTION = "--lr-warmup-fraction"
_WARMUP_TOKENS, _DECAY_TOKENS = "--lr-warmup-tokens", "--lr-decay-tokens"
_WSD = ("--lr-wsd-decay-iters", "--lr-wsd-decay-samples", "--lr-wsd-decay-style")
# Megatron's warm-up includes its last step and the Plan's does not; it shows only where decay began earlier.
_JUST_AFTER = 1e-7


class _Span:
    """A point on the Plan's clock, and the settings that put it there."""

    def __init__(self, clock: Any, settings: list[Setting], how: str = "") -> None:
        self.clock, self.settings, self.how = clock, settings, how

    def put(self, args: MegatronArguments, key: PlanKey) -> None:
        args.draft.put(key, self.clock, *self.settings, how=self.how)


def read_schedule(args: MegatronArguments, clock: Clock) -> None:
    if megatron.HAS_FIRST_SCHEDULER.holds_in(args.release):
        _read_first_scheduler(args)
        return
    unit = "samples" if args.flag("--train-samples") and not args.flag("--train-iters") else "iters"
    other = "iters" if unit == "samples" else "samples"
    note = f"the run is not counted in {other}"
    args.mark("inert", note, *(f"--lr-{part}-{other}" for part in ("warmup", "decay", "wsd-decay")))
    to_clock = clock.of_samples if unit == "samples" else clock.of_iterations

    length, settings = _decay_length(args, unit)
    end = _Span(to_clock(length), settings, "in optimizer steps" if unit == "samples" else "")
    name = args.first(f"--lr-warmup-{unit}") if not args.flag(_FRACTION) else _FRACTION
    amount = args.value(name)
    if name == _FRACTION and amount != 0:
        amount = compute(operator.mul, amount, length)
    how = "a fraction of the decay length" if name == _FRACTION else end.how
    warmup = _Span(to_clock(amount), args.behind(name, f"--lr-warmup-{unit}"), how)

    start = _Span(warmup.clock, [], "the end of warm-up")
    if args.stated(_WARMUP_TOKENS, _DECAY_TOKENS):
        warmup, start, end = _by_tokens(args, clock, warmup, end)
    style = args.value(STYLE)
    if isinstance(style, Unknown) and isinstance(warmup.clock, Unknown):
        args.draft.put("schedule.warmup", warmup.clock, *warmup.settings)
    else:
        _put_warmup(args, warmup)
    if style == "WSD":
        span = args.need(f"--lr-wsd-decay-{unit}")
        begin = to_clock(compute(operator.sub, length, span))
        start = _Span(
            begin, [args.setting(f"--lr-wsd-decay-{unit}")], "the decay length less WSD's last part"
        )
    else:
        args.mark("inert", "the style is not WSD", *_WSD)
    if style == "inverse-square-root" and warmup.clock == 0:
        start = _Span(clock.of_samples(1), [], "one sample")
    _put_decay(args, style, start, end, warmup_uses_length=name == _FRACTION)


def _decay_length(args: MegatronArguments, unit: str) -> tuple[Any, list[Setting]]:
    horizon = ["--max-steps"] if megatron.MAX_STEPS_SETS_DECAY.holds_in(args.release) else []
    name = args.first(*horizon, f"--lr-decay-{unit}")
    if args.flag(name):
        return args.value(name), args.stated(name, f"--lr-decay-{unit}")
    default = args.draft.default(f"--lr-decay-{unit}", "the length of the run")
    length = args.draft.get("run.steps") if args.draft.has("run.epochs") else args.need(f"--train-{unit}")
    return length, [default]


def _by_tokens(
    args: MegatronArguments, clock: Clock, warmup: _Span, end: _Span
) -> tuple[_Span, _Span, _Span]:
    """The scheduler is stepped before a step's tokens are counted, so its token clock is one step late."""
    draft, how = args.draft, "tokens in optimizer steps, counted one step late"

    def late(name: str) -> _Span:
        return _Span(compute(operator.add, clock.of_tokens(args.value(name)), 1), [args.setting(name)], how)

    start = _Span(warmup.clock, [], "the end of warm-up")
    if args.flag(_DECAY_TOKENS):
        if not args.flag(_FRACTION):
            args.mark("inert", f"{_DECAY_TOKENS} decides", "--lr-decay-iters", "--lr-decay-samples")
        draft.link("schedule.warmup_end", *(setting for setting in end.settings if setting.stated))
        end = late(_DECAY_TOKENS)
    if args.flag(_WARMUP_TOKENS):
        if args.flag(_DECAY_TOKENS):
            args.mark(
                "inert", f"{_WARMUP_TOKENS} decides", _FRACTION, "--lr-warmup-iters", "--lr-warmup-samples"
            )
            start = late(_WARMUP_TOKENS)
        else:
            start.settings = warmup.settings
        warmup = late(_WARMUP_TOKENS)
        if args.value(_WARMUP_TOKENS) == 0:
            warmup.clock = 0
        else:
            draft.put("schedule.warmup_start", 1, *warmup.settings, how=how)
            if not args.flag(_DECAY_TOKENS):
                warmup.clock = compute(operator.add, warmup.clock, _JUST_AFTER)
    elif not isinstance(warmup.clock, Unknown) and not _is_a_step(args, warmup.clock):
        start = _Span(1, [], how)
        message = f"with {_DECAY_TOKENS}, a warm-up that does not end exactly on a step breaks the scheduler"
        hint = f"State {_WARMUP_TOKENS}. The decay is read as starting at token 0."
        draft.report("warning", "warmup-misses-step", message, args.position(_DECAY_TOKENS), hint)
    if clock.ramp != ():
        note = (
            "during the batch size ramp-up, the source's token count lags by a smaller batch than the "
            "output's does"
        )
        args.mark("training", note, _WARMUP_TOKENS if args.flag(_WARMUP_TOKENS) else _DECAY_TOKENS)
    return warmup, start, end


def _is_a_step(args: MegatronArguments, clock: float) -> bool:
    return clock > 0 and (bool(args.draft.plan.batch.ramp) or clock == int(clock))


def _put_warmup(args: MegatronArguments, warmup: _Span) -> None:
    args.draft.put("schedule.warmup", "none" if warmup.clock == 0 else "linear", *warmup.settings)
    if warmup.clock == 0:
        args.mark("inert", "there is no warm-up", "--lr-warmup-init")
    else:
        warmup.put(args, "schedule.warmup_end")
        args.take("schedule.start_lr", "--lr-warmup-init")


def _put_decay(
    args: MegatronArguments, style: Any, start: _Span, end: _Span, *, warmup_uses_length: bool
) -> None:
    draft = args.draft
    if style == "WSD":
        shape = _choice(args, WSD_SHAPES, _WSD[2])
        draft.put("schedule.decay", shape, args.setting(STYLE), args.setting(_WSD[2]))
    elif style == "inverse-square-root" and args.stated(_WARMUP_TOKENS, _DECAY_TOKENS):
        shape = Unknown(
            "cfgx does not read an inverse square root decay over tokens that are counted one step late",
            args.position(STYLE),
        )
        draft.put("schedule.decay", shape, args.setting(STYLE))
    else:
        draft.put("schedule.decay", _choice(args, _SHAPES, STYLE), args.setting(STYLE))
    if style == "constant":
        args.mark("inert", "the learning rate does not decay", "--min-lr")
        for setting in (setting for setting in end.settings if setting.stated):
            if warmup_uses_length:
                draft.link("schedule.warmup_end", setting)
            else:
                draft.mark(setting, "inert", "the learning rate does not decay")
        return
    start.put(args, "schedule.decay_start")
    end.put(args, "schedule.decay_end")
    args.take("schedule.min_lr", "--min-lr")


def _choice(args: MegatronArguments, shapes: dict[str, str], name: str) -> Any:
    value = args.value(name)
    if isinstance(value, Unknown):
        return value
    return shapes.get(value) or Unknown(f"{name} {value:.40} is not one of Megatron's", args.position(name))


def _read_first_scheduler(args: MegatronArguments) -> None:
    draft = args.draft
    length, settings = _decay_length(args, "iters")
    fraction = args.setting("--warmup")
    warmup = 0 if args.value("--warmup") == 0 else compute(operator.mul, args.value("--warmup"), length)
    _put_warmup(args, _Span(warmup, [fraction, *settings], "a fraction of the decay length"))
    style, peak, least = args.value(STYLE), draft.get("optimizer.lr"), args.value("--min-lr")
    if style == "constant":
        draft.put("schedule.decay", "constant", args.setting(STYLE))
        args.mark("inert", "the learning rate does not decay", "--min-lr")
        return
    curve = compute(_first_curve, style, peak, least, warmup, length)
    settings = [args.setting(STYLE), args.setting("--min-lr"), *settings]
    values: dict[PlanKey, Any] = {"schedule.decay": curve} if isinstance(curve, Unknown) else curve
    for key, value in values.items():
        draft.put(key, value, *settings, how="the first release's formula")


def _first_curve(
    style: str, peak: float, least: float, warmup: float, length: int
) -> dict[PlanKey, Any] | Unknown:
    # Stairs follow the exponential only from a whole step.
    styles = ("linear", "cosine") if warmup % 1 else ("linear", "cosine", "exponential")
    if 2 * warmup > length or style not in styles:
        return Unknown(f"the first release's {style:.40} decay is not read with this warm-up")
    frozen = (length - 2 * warmup) / length
    share = {
        "linear": 1 - frozen,
        "cosine": (1 + math.cos(math.pi * frozen)) / 2,
        "exponential": math.exp(-0.693 * frozen),
    }[style]
    lowest = max(least, peak * share)
    if style == "linear":
        end = warmup + length * (1 - lowest / peak)
        return {
            "schedule.decay": "linear",
            "schedule.decay_start": warmup,
            "schedule.decay_end": end,
            "schedule.min_lr": lowest,
        }
    curve: dict[PlanKey, Any] = {
        "schedule.decay": "cosine",
        "schedule.decay_end": warmup + length,
        "schedule.min_lr": 0.0,
    }
    if style == "exponential":
        curve = {
            "schedule.decay": "staircase",
            "schedule.period": 1.0,
            "schedule.gamma": math.exp(-0.693 / length),
        }
    curve["schedule.decay_start"] = warmup
    if lowest:
        curve["schedule.lowest_lr"] = lowest
    return curve
