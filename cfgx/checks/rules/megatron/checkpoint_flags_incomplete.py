"""A checkpoint flag is given without another flag that it needs.

Up to 0.19, `--save` needs `--save-interval`. To read the model's flags from a checkpoint, the job must also
name a checkpoint. Add the missing flag.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.base.findings import Severity
from cfgx.checks.rule import Problem
from cfgx.checks.rules.megatron._examples import example
from cfgx.checks.rules.megatron._pairs import Pair, flags_of, needs
from cfgx.checks.rules.megatron._view import MegatronView, megatron_rule
from cfgx.checks.trials import offer
from cfgx.frameworks import megatron_refusals as refusals

_NEEDS = (
    Pair("--ckpt-convert-format", "--ckpt-convert-save & --load"),
    Pair("--save-retain-interval", "--save-interval"),
    Pair("--load-main-params-from-ckpt", "--no-load-optim"),
    Pair("--use-legacy-models", "--ckpt-format torch", refusals.LEGACY_MODELS_NEED_TORCH_CHECKPOINTS),
    Pair(
        "--async-save & !--ckpt-format torch",
        "--use-persistent-ckpt-worker",
        refusals.CONFIRMED_IN_ONE_RELEASE,
    ),
)
_SAVE, _INTERVAL, _RETAIN = "--save", "--save-interval", "--save-retain-interval"


@megatron_rule(
    "error",
    example(f"--save out {_INTERVAL} 300 {_RETAIN} 1000", f"--save out {_INTERVAL} 250 {_RETAIN} 1000"),
    settings=(_SAVE, "--use-checkpoint-args", *flags_of(_NEEDS)),
)
def check(view: MegatronView) -> Iterator[Problem]:
    # The checkpoint that these flags would come from is the very thing in question.
    loads = view.stated("--load", "--pretrained-checkpoint") or view.args.has_unknown_words
    if view.args.value("--use-checkpoint-args") is True and not loads:
        severity: Severity = "warning" if view.args.is_fork or not view.program.is_stock else "error"
        message = "--use-checkpoint-args needs --load or --pretrained-checkpoint"
        yield Problem(
            message,
            view.at("--use-checkpoint-args"),
            "Name the checkpoint with one of these flags.",
            severity=severity,
        )
    yield from needs(view, _NEEDS)
    flag = None if view.has_own_parser else view.args.flag(_SAVE)  # a fork may give the interval a default
    if flag and flag.condition is None and not view.stated(_INTERVAL) and not view.is_open:
        hint = f"Give {_INTERVAL}."
        if view.does(refusals.SAVE_NEEDS_INTERVAL):
            yield from view.refuse(
                f"{_SAVE} needs {_INTERVAL}", hint, _SAVE, when=refusals.SAVE_NEEDS_INTERVAL
            )
        else:
            yield view.warn(
                f"without {_INTERVAL}, {_SAVE} writes no checkpoint while the job runs", hint, _SAVE
            )
    if view.count(_RETAIN) % view.count(_INTERVAL):
        message = f"{view.said(_RETAIN)} is not a multiple of {view.said(_INTERVAL)}"
        yield from view.refuse(
            message, offer((f"{_RETAIN} {{}}", view.multiple(_RETAIN, view[_INTERVAL]))), _RETAIN
        )
