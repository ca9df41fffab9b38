"""Flags that the pinned release's parser is sure to stop at, as no release of it has them."""

from __future__ import annotations

from cfgx.schemas.keys import schema
from cfgx.translator.megatron.arguments import MegatronArguments
from cfgx.translator.megatron.program import MegatronProgram
from cfgx.translator.strays import StraySetting

_ACCUMULATION = (
    "Megatron derives it: give --global-batch-size as micro batch x gradient accumulation x data-parallel "
    "size."
)
_EPOCHS = "Megatron's pre-training has no epochs: give --train-iters or --train-samples."
_REMOVE = "Remove it. If it belongs to a fork of Megatron, do not pin a release."
# What people bring along from other trainers.
_FOREIGN = {
    "--gradient-accumulation-steps": _ACCUMULATION,
    "--gas": _ACCUMULATION,
    "--epochs": _EPOCHS,
    "--num-train-epochs": _EPOCHS,
    "--data-parallel-size": "Megatron derives it from the number of GPUs and the other parallel sizes.",
    "--gradient-checkpointing": "Use --recompute-granularity full, with a method and a number of layers.",
    "--learning-rate": "Use --lr.",
    "--warmup-steps": "Use --lr-warmup-iters.",
    "--max-grad-norm": "Use --clip-grad.",
    "--per-device-train-batch-size": "Use --micro-batch-size.",
    "--virtual-pipeline-model-parallel-size": "Use --num-virtual-stages-per-pipeline-rank.",
}


def report_strangers(args: MegatronArguments, program: MegatronProgram) -> None:
    for flag in args.flags if args.parser_is_known else ():
        plain = flag.name.replace("_", "-")
        foreign = plain in _FOREIGN and program.is_stock and not args.is_mds
        if not (flag.key is None or foreign) or flag.condition is not None or program.definer(flag.name):
            continue
        setting = args.draft.settings[flag.name]
        if not setting.keys:
            args.draft.mark(setting, "unknown", "not a setting of megatron")
        message = f"{flag.name} is not a setting of megatron {args.release}, whose parser fails on it"
        # A bare text of flags may be meant for a program that adds its own.
        meant = None if plain in _FOREIGN else _meant(flag.name, args.release)
        hint = f"Did you mean {meant}?" if meant else _FOREIGN.get(plain, _REMOVE)
        certain = program.is_stock or meant is not None
        setting.stray = StraySetting(nearest=meant, is_refused=certain)
        args.draft.report(
            "error" if certain else "warning",
            "unknown-setting",
            message,
            flag.position,
            hint,
            about=(flag.name,),
        )


def _meant(name: str, release: str) -> str | None:
    table = schema("megatron")
    if meant := table.suggest(name):
        return meant
    longer = [known.name for known in table if known.name.startswith(name) and known.exists_in(release)]
    return longer[0] if len(longer) == 1 else None
