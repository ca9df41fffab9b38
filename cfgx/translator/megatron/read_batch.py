"""The batch, its ramp, and the length of the run."""

from __future__ import annotations

from typing import Any

from cfgx.base.findings import Severity
from cfgx.base.values import Unknown, first_unknown
from cfgx.frameworks import megatron
from cfgx.translator.arithmetic import compute, solve_batch
from cfgx.translator.megatron import ramp as ramps
from cfgx.translator.megatron.arguments import MegatronArguments
from cfgx.translator.megatron.release import works_in

MICRO = ("--micro-batch-size", "--batch-size")
GLOBAL = "--global-batch-size"
RAMPUP = "--rampup-batch-size"
BATCH_SCHEDULE = "--step-batch-size-schedule"
# Megatron has no accumulation flag; these are what its forks call theirs.
_ACCUMULATION = ("--gradient-accumulation-steps", "--gradient_accumulation_steps", "--gas")


class Clock:
    """Megatron's units as the Plan's clock, which counts batches of the final size."""

    def __init__(self, args: MegatronArguments, sequence: Any) -> None:
        self.args = args
        self.sequence = sequence
        self.batch = args.draft.get("batch.global")
        self.ramp = args.draft.get("batch.ramp") if args.draft.has("batch.ramp") else ()

    def of_samples(self, samples: Any) -> Any:
        return 0 if samples == 0 else compute(lambda count, batch: count / batch, samples, self.batch)

    def of_tokens(self, tokens: Any) -> Any:
        return self.of_samples(compute(lambda count, length: count / length, tokens, self.sequence))

    def of_iterations(self, iterations: Any) -> Any:
        if iterations != 0 and self.args.flag(BATCH_SCHEDULE):
            return self.of_samples(compute(ramps.samples_at, self._sizes(), iterations))
        if self.args.flag(GLOBAL) and self.args.value("--decrease-batch-size-if-needed") is True:
            return self.of_samples(compute(lambda n, batch: n * batch, iterations, self.args.value(GLOBAL)))
        return iterations

    def steps_for(self, samples: Any) -> Any:
        """The fewest optimizer steps that consume `samples`."""
        return compute(ramps.steps_to_consume, self._sizes(), samples)

    def _sizes(self) -> Any:
        return compute(lambda ramp, batch: ramp or ((0, batch),), self.ramp, self.batch)


def read_batch(args: MegatronArguments) -> None:
    draft = args.draft
    micro = args.take("batch.micro", *MICRO)
    if args.flag(BATCH_SCHEDULE):
        _read_batch_schedule(args)
    elif args.flag(GLOBAL) or args.hidden is not None:
        _read_global(args, micro)
    elif accumulation := args.stated(*_ACCUMULATION):
        draft.assume(
            f"{accumulation[0].name} is assumed to count micro-batches",
            accumulation[0].position,
            about=("batch.accumulation",),
        )
        draft.put("batch.accumulation", compute(int, args.value(accumulation[0].name)), accumulation[0])
    elif not draft.has("batch.global") and not draft.has("batch.accumulation"):
        draft.put(
            "batch.accumulation",
            1,
            draft.default(GLOBAL, "micro batch x data"),
            how="no global batch is stated",
        )
    solve_batch(draft)
    _read_rampup(args)
    _check_ramp(args)
    per_token = args.value("--calculate-per-token-loss")
    if per_token is not False:
        mean = compute(lambda _: "token", per_token)
        draft.put("batch.loss_mean", mean, args.setting("--calculate-per-token-loss"))


def _read_global(args: MegatronArguments, micro: Any) -> None:
    decrease = "--decrease-batch-size-if-needed"
    if args.value(decrease) is False:
        args.take("batch.global", GLOBAL)
        return
    inputs = (args.value(GLOBAL), micro, args.draft.get("parallel.data"), args.value(decrease))
    size = compute(lambda size, micro, data, _: size - size % (micro * data), *inputs)
    args.draft.put(
        "batch.global", size, *args.behind(GLOBAL, decrease), how="rounded down to fit the number of GPUs"
    )


def _read_batch_schedule(args: MegatronArguments) -> None:
    draft, setting = args.draft, args.setting(BATCH_SCHEDULE)
    inputs = (args.value(BATCH_SCHEDULE), draft.get("model.sequence"))
    ramp = _ramp_or_refusal(args, BATCH_SCHEDULE, ramps.scheduled_thresholds, inputs)
    draft.put("batch.global", compute(lambda pairs: pairs[-1][1], ramp), setting, how="the last size")
    draft.put("batch.ramp", compute(lambda pairs: pairs if len(pairs) > 1 else (), ramp), setting)
    if args.flag(GLOBAL):
        args.mark("inert", f"{BATCH_SCHEDULE} sets the batch", GLOBAL)


def _read_rampup(args: MegatronArguments) -> None:
    flag = args.flag(RAMPUP)
    if flag is None:
        return
    if args.flag(BATCH_SCHEDULE) or (
        megatron.PARSES_RAMPUP.holds_in(args.release) and not works_in(flag, args.release)
    ):
        message = f"{RAMPUP} is ignored from 0.18.0 on, so the batch does not grow by it"
        args.draft.report("warning", "ramp-ignored", message, flag.position, f"Use {BATCH_SCHEDULE}.")
        args.mark("inert", "this release parses it and ignores it", RAMPUP)
        return
    inputs = (flag.value, args.draft.get("batch.global"))
    ramp = _ramp_or_refusal(args, RAMPUP, ramps.linear_thresholds, inputs)
    args.draft.put(
        "batch.ramp", compute(lambda pairs: pairs if len(pairs) > 1 else (), ramp), args.setting(RAMPUP)
    )


def _ramp_or_refusal(args: MegatronArguments, name: str, thresholds: Any, inputs: tuple[Any, Any]) -> Any:
    if (unknown := first_unknown(inputs)) is not None:
        return unknown
    try:
        return ramps.to_steps(thresholds(*inputs))
    except (ValueError, ArithmeticError) as complaint:
        message = f"{name} is not valid: {complaint}"
        args.refuse("invalid-ramp", message, args.position(name), "Correct it, or remove it.")
        return Unknown(message, args.position(name))


def _check_ramp(args: MegatronArguments) -> None:
    batch, data = args.draft.plan.batch, args.draft.plan.parallel.data
    if batch.ramp and batch.micro and data:
        unit = batch.micro * data
        if misfits := [size for _, size in batch.ramp if size % unit]:
            message = (
                f"the batch {misfits[0]} of {args.first(BATCH_SCHEDULE, RAMPUP)} is not a multiple of "
                f"{MICRO[0]} {batch.micro} x data size {data}"
            )
            position = args.position(RAMPUP, BATCH_SCHEDULE)
            hint = f"Make each size a multiple of {unit}."
            # A job that resumes may be past that size already.
            resumes = args.flag("--load") and not args.flag("--finetune")
            severity: Severity = "warning" if resumes and misfits[-1] != batch.global_ else "error"
            args.draft.report(severity, "batch-not-divisible", message, position, hint)
            args.draft.consistent = False


def read_length(args: MegatronArguments, clock: Clock, *, by_epochs: bool) -> None:
    """`by_epochs`: the program is one of the fine-tuning tasks, which count their own iterations."""
    draft = args.draft
    if args.flag("--epochs") and (by_epochs or not args.stated("--train-iters", "--train-samples")):
        draft.put("run.epochs", compute(float, args.value("--epochs")), args.setting("--epochs"))
        draft.put("run.steps", Unknown("the run is counted in epochs", args.position("--epochs")))
        args.mark(
            "inert", "the task computes its own number of iterations", "--train-iters", "--train-samples"
        )
        return
    names = ["--train-iters", "--train-tokens"]
    steps, how = args.need("--train-iters"), ""
    if args.flag("--train-samples") and not args.flag("--train-iters"):
        names[0], steps, how = "--train-samples", _steps_for_samples(args, clock), "samples / global batch"
    if args.flag("--train-tokens"):
        samples = compute(lambda tokens, length: -(-tokens // length), args.value(names[1]), clock.sequence)
        limit = clock.steps_for(samples)
        steps, how = compute(min, steps, limit), f"the shorter of {' and '.join(names)}"
    draft.put("run.steps", steps, *args.behind(*names), how=how)


def _steps_for_samples(args: MegatronArguments, clock: Clock) -> Any:
    samples = args.value("--train-samples")
    if args.flag(BATCH_SCHEDULE):
        return clock.steps_for(samples)
    if clock.ramp == () or not args.flag(RAMPUP):
        return compute(int.__floordiv__, samples, args.value(GLOBAL) if args.flag(GLOBAL) else clock.batch)
    return compute(
        lambda ramp, rampup, count: ramps.rampup_iterations(
            ramp, rampup[2], count, stops_early=megatron.RAMPUP_ENDS_WITH_RUN.holds_in(args.release)
        ),
        clock.ramp,
        args.value(RAMPUP),
        samples,
    )
