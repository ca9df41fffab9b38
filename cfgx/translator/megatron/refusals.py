"""What Megatron would refuse in a command line, beyond a batch or a layout that does not divide."""

from __future__ import annotations

from cfgx.base.findings import Severity
from cfgx.base.values import Unknown
from cfgx.schemas.releases import MDS
from cfgx.translator.megatron.arguments import Arguments
from cfgx.translator.megatron.read_batch import RAMPUP
from cfgx.translator.megatron.read_layout import PATTERN, PIPELINE
from cfgx.translator.megatron.release import is_common, works_in

_UNEVEN_STAGES = (
    "--decoder-first-pipeline-num-layers",
    "--decoder-last-pipeline-num-layers",
    "--pipeline-model-parallel-layout",
    "--account-for-embedding-in-pipeline-split",
    "--account-for-loss-in-pipeline-split",
    "--standalone-embedding-stage",
    *PATTERN,
)


def report_refusals(args: Arguments, *, pinned: bool) -> None:
    _report_spellings(args, pinned)
    _report_mixed_units(args)
    _report_shape(args)


def _report_spellings(args: Arguments, pinned: bool) -> None:
    draft, title = args.draft, "Megatron-DeepSpeed" if args.is_mds else f"Megatron {args.release}"
    # A fork keeps or brings back whatever it likes.
    severity: Severity = "error" if pinned and all(flag.key for flag in args.flags) else "warning"
    respelled = [flag for flag in args.flags if flag.name != flag.spelling and "_" in flag.name]
    if respelled:
        first = respelled[0]
        message = f"{first.name} is read as {first.spelling}; only a fork takes underscores for hyphens"
        draft.report("warning", "underscore-spelling", message, first.position, "Use hyphens.")
    for flag in args.flags:
        if flag.key is None or not is_common(flag) or flag.spelling == RAMPUP:
            continue
        if args.flag("--deepspeed") and flag.key.releases == (MDS,):
            continue
        key = flag.key.at(args.release)
        if not works_in(flag, args.release):
            successor = flag.key.replaced_by
            hint = f"Use {successor}." if successor else "It is read as the releases that have it define it."
            if flag.spelling == "--checkpoint-activations":
                hint = "Use --recompute-granularity full --recompute-method uniform --recompute-num-layers 1."
            message = f"{flag.name} does not work in {title}"
            draft.report(severity, "flag-not-in-release", message, flag.position, hint)
        elif key.choices and isinstance(flag.value, str) and flag.value not in key.choices:
            message = f"{flag.name} {flag.value:.40} is not a choice in {title}"
            hint = f"The choices are {', '.join(map(str, key.choices))}."
            draft.report(severity, "invalid-choice", message, flag.position, hint)


def _report_mixed_units(args: Arguments) -> None:
    def used(name: str) -> bool:
        value = args.value(name)
        return not isinstance(value, Unknown) and bool(value)

    pairs = [
        *(("--train-iters", f"--{part}-samples") for part in ("train", "lr-decay", "lr-warmup")),
        *(("--train-samples", f"--lr-{part}-iters") for part in ("decay", "warmup")),
        *(("--lr-warmup-fraction", f"--lr-warmup-{unit}") for unit in ("iters", "samples")),
        *([] if args.since("0.18.0") else [("--train-iters", RAMPUP)]),
    ]
    for first, second in pairs:
        if used(first) and used(second):
            message = f"{first} and {second} exclude each other"
            args.refuse("conflicting-flags", message, args.position(second), "Remove one of the two.")


def _report_shape(args: Arguments) -> None:
    plan = args.draft.plan
    layers, stages = plan.model.layers, plan.parallel.pipeline
    # DeepSpeed's pipeline cuts the layers itself.
    even = not args.stated(*_UNEVEN_STAGES, "--deepspeed") and plan.model.family == "gpt"
    if even and layers and stages and layers % stages:
        message = f"{layers} layers do not divide among {stages} pipeline stages"
        args.refuse("layers-not-divisible", message, args.position(PIPELINE), "Change one of the two.")
    heads, tensor = plan.model.heads, plan.parallel.tensor
    if heads and tensor and heads % tensor:
        message = f"{heads} attention heads do not divide among {tensor} tensor ranks"
        position = args.position("--num-attention-heads")
        args.refuse("heads-not-divisible", message, position, "Change one of the two.")
    peak, least = plan.optimizer.lr, args.value("--min-lr")
    if peak is not None and isinstance(least, float) and least > peak:
        message = f"--min-lr {least:g} is above --lr {peak:g}"
        args.refuse("min-lr-above-lr", message, args.position("--min-lr"), "Lower --min-lr.")
