"""The loss that Megatron's program computes."""

from __future__ import annotations

from cfgx.base.patterns import lazy_pattern
from cfgx.translator.arithmetic import compute
from cfgx.translator.megatron.arguments import MegatronArguments
from cfgx.translator.objective import KIND, ORDER, TRAINED, kind_named_by

NO_BINARY_HEAD = "--bert-no-binary-head"
_OF_MEGATRON = lazy_pattern(
    r"(?:pretrain_(?:gpt2?|bert|t5|mamba|hybrid|vlm|retro|ict|vision_\w+)|main)(?:\.py)?"
)
# The data loader makes them, and they decide what the model sees and which tokens have a loss.
_MASKS = (
    "--allow-cross-sample-attention",
    "--answer-loss-only",
    "--dataloader-inter-document-masking",
    "--eod-mask-loss",
    "--fim-data",
    "--reset-attention-mask",
    "--reset-position-ids",
)


def read_objective(args: MegatronArguments, program: str) -> None:
    draft, family = args.draft, args.draft.plan.model.family
    by_family = {"gpt": "next-token", "hybrid": "next-token", "bert": "masked-lm"}.get(family or "", "other")
    kind = "other" if args.flag("--task") else kind_named_by(program) or by_family
    if draft.put(KIND, kind, how="set by the program") == "masked-lm":
        has_head = compute(lambda without: not without, args.value(NO_BINARY_HEAD))
        draft.put(ORDER, has_head, *args.behind(NO_BINARY_HEAD))
    frozen = [flag for flag in args.flags if flag.key and flag.key.nargs == 0 and "freeze" in flag.key.name]
    draft.put(TRAINED, "some" if frozen else "all", how="set by the program and its flags")
    if "program" in draft.settings and not _OF_MEGATRON.fullmatch(program):
        note = f"{program} is not one of Megatron's own programs, and may have another model or loss"
        draft.mark(draft.settings["program"], "unread", note, topic="program")


def mark_unmodelled_masks(args: MegatronArguments) -> None:
    """Call it once the data is read."""
    for flag in args.flags:
        if flag.key is not None and flag.key.name in _MASKS:
            setting = args.draft.settings[flag.name]
            if setting.role is None and not setting.keys and "ignored" not in flag.key.at(args.release).marks:
                note = "changes which tokens are seen or scored, and the output's batches do not"
                args.draft.mark(setting, "training", note, topic="loss")
