"""Flags that the pinned release's parser is sure to stop at, as no release of it has them."""

from __future__ import annotations

from cfgx.schemas.keys import schema
from cfgx.translator.megatron.arguments import MegatronArguments
from cfgx.translator.megatron.program import Program

_ACCUMULATION = "Megatron derives it: give --global-batch-size as micro batch x accumulation x data size."
_EPOCHS = "Megatron's pre-training has no epochs: give --train-iters or --train-samples."
# What people bring along from other trainers.
_FOREIGN = {
    "--gradient-accumulation-steps": _ACCUMULATION,
    "--gas": _ACCUMULATION,
    "--epochs": _EPOCHS,
    "--num-train-epochs": _EPOCHS,
    "--data-parallel-size": "Megatron derives it from the ranks that the other parallel sizes leave.",
    "--gradient-checkpointing": "Use --recompute-granularity full, with a method and a number of layers.",
    "--learning-rate": "Use --lr.",
    "--warmup-steps": "Use --lr-warmup-iters.",
    "--max-grad-norm": "Use --clip-grad.",
    "--per-device-train-batch-size": "Use --micro-batch-size.",
    "--virtual-pipeline-model-parallel-size": "Use --num-virtual-stages-per-pipeline-rank.",
}


def report_strangers(args: MegatronArguments, program: Program) -> None:
    for flag in args.flags if args.parser_is_known else ():
        plain = flag.name.replace("_", "-")
        foreign = plain in _FOREIGN and program.is_stock and not args.is_mds
        if not (flag.key is None or foreign) or flag.condition is not None or program.definer(flag.name):
            continue
        setting = args.draft.settings[flag.name]
        if not setting.keys:
            args.draft.mark(setting, "unknown", "not a setting of megatron")
        message = f"{flag.name} is not a setting of megatron {args.release}, whose parser stops at it"
        # A bare text of flags may be meant for a program that adds its own.
        hint = _FOREIGN.get(plain) or _suggestion(flag.name, args.release)
        certain = program.is_stock or hint.startswith("Did you mean")
        args.draft.report("error" if certain else "warning", "unknown-setting", message, flag.position, hint)


def _suggestion(name: str, release: str) -> str:
    table = schema("megatron")
    meant = table.suggest(name)
    if meant is None:
        longer = [known.name for known in table if known.name.startswith(name) and known.exists_in(release)]
        meant = longer[0] if len(longer) == 1 else None
    return f"Did you mean {meant}?" if meant else "Remove it. If it is a fork's own, do not pin a release."
