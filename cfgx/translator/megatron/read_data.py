"""Where a Megatron job's samples come from, in which order, and with which masks."""

from __future__ import annotations

import json

from cfgx.base.findings import CfgxError
from cfgx.base.patterns import lazy_pattern
from cfgx.base.values import Unknown
from cfgx.frameworks import megatron
from cfgx.job.job import Job
from cfgx.schemas.key_types import PlanKey
from cfgx.schemas.keys import schema
from cfgx.syntax.shell import Word
from cfgx.translator.arithmetic import compute
from cfgx.translator.data import BLENDS, GPT2_TOKENIZER, MASKS, PLACES, TOKENIZER_FILES, place_value
from cfgx.translator.megatron.arguments import MegatronArguments
from cfgx.translator.megatron.command_line import CommandLine
from cfgx.translator.megatron.flags import MegatronFlag
from cfgx.translator.megatron.spellings import current_choice

TOKENIZER_OPTIONS = {
    "vocab_size": "--vocab-size",
    "null_tokenizer_eod_id": "--null-tokenizer-eod-id",
    "null_tokenizer_pad_id": "--null-tokenizer-pad-id",
    "special_tokens": "--tokenizer-special-tokens",
    "tiktoken_pattern": "--tiktoken-pattern",
    "tiktoken_num_special_tokens": "--tiktoken-num-special-tokens",
    "tokenizer_sentencepiece_legacy": "--tokenizer-sentencepiece-legacy",
    "metadata_path": "--tokenizer-metadata",
    "trust_remote_code": "--trust-remote-code",
}
"""What megatron-core's `build_tokenizer` reads and what can move a special token, each with its flag."""
NO_SHARDING = "--no-data-sharding"
_LEGACY_SPLIT = (969.0, 30.0, 1.0)
_WITH_SPLIT = ("--data-path", "--data-args-path")
_PER_SPLIT = ("--train-data-path", "--per-split-data-args-path")
_OTHER_DATASETS = ("--sft", "--use-varlen-dataset", "--task")
_BUILDS_GPT_DATA = lazy_pattern(r"GPTDataset|gpt_dataset|gpt2_dataset|build_train_valid_test_datasets")
_ONLY_FOR_TEXT = (
    "--chat-template",
    "--legacy-tokenizer",
    "--no-tokenizer-sentencepiece-ignore-extra-whitespaces",
    "--sft-tokenizer-prompt-format",
    "--tokenizer-hf-include-special-tokens",
    "--tokenizer-hf-no-include-special-tokens",
)
_OF_OTHER_MODELS = (
    "--classes-fraction",
    "--data-per-class-fraction",
    "--decoder-seq-length",
    "--mask-factor",
    "--mask-type",
    "--retriever-seq-length",
    "--vocab-extra-ids",
)
_LONGEST_FUSED_SOFTMAX = 4096


def read_data(job: Job, args: MegatronArguments, line: CommandLine, code: str) -> None:
    """`code` is the program's, or empty if it is not found. Call it once all else is read."""
    draft, plan = args.draft, args.draft.plan
    if args.hidden is not None:
        return
    is_gpt = plan.objective.kind == "next-token" and plan.model.family in ("gpt", "hybrid")
    if is_gpt:
        _read_masks(args)
    loads_its_own = "def " in code and "pretrain(" in code and not _BUILDS_GPT_DATA.search(code)
    is_external = args.value("--dataloader-type") == "external"
    if not is_gpt or loads_its_own or is_external or args.stated(*_OTHER_DATASETS):
        draft.put("data.kind", "own", how="set by the program and its flags")
        return
    sources = args.stated(*_WITH_SPLIT, *_PER_SPLIT)
    if isinstance(args.value("--mock-data"), Unknown):
        draft.put("data.kind", args.value("--mock-data"))
        return
    if args.value("--mock-data"):
        draft.put("data.kind", "mock", args.setting("--mock-data"))
        args.mark("inert", "mock data is split in thirds", "--split")
    elif sources:
        draft.put("data.kind", "indexed", *sources, how="by its flags")
        _read_blends(job, args, line)
    else:
        return
    _read_places(args, "--data-cache-path", *TOKENIZER_FILES.values())
    _read_tokenizer(args)
    _read_order(args)
    args.mark("inert", "the data holds token ids already", *_ONLY_FOR_TEXT)
    args.mark("inert", "a GPT model's data does not use it", *_OF_OTHER_MODELS)
    if args.value("--fim-data") is False:
        idle = (flag.spelling for flag in args.flags if flag.key and flag.spelling.startswith("--fim-"))
        args.mark("inert", "does nothing without --fim-data", *idle)


def _read_places(args: MegatronArguments, *names: str) -> None:
    for name in names:
        if flag := args.flag(name):
            value = place_value(PLACES[name], flag.words, flag.condition)
            if value is not None:
                args.draft.put(PLACES[name], value, args.setting(name))


def _read_blends(job: Job, args: MegatronArguments, line: CommandLine) -> None:
    draft = args.draft
    if args.stated(*_WITH_SPLIT):
        _read_places(args, *_WITH_SPLIT, "--split")
        if not draft.has("data.split"):
            draft.put("data.split", _LEGACY_SPLIT, draft.default("--split", "969,30,1"))
        others = (*_PER_SPLIT, "--valid-data-path", "--test-data-path")
        args.mark("inert", "the split takes all three parts from the blend", *others)
    else:
        _read_places(args, *_PER_SPLIT, "--valid-data-path", "--test-data-path")
        args.mark("inert", "each part has data of its own", "--split")
    if flag := args.flag(args.first("--data-args-path", "--per-split-data-args-path")):
        _read_blend_file(job, args, line, flag)
    surplus = "--mid-level-dataset-surplus"
    draft.put("data.surplus", schema("megatron")[surplus].default)
    if args.flag(surplus):
        args.take("data.surplus", surplus)


def _read_blend_file(job: Job, args: MegatronArguments, line: CommandLine, flag: MegatronFlag) -> None:
    if line.launch is None or len(flag.words) != 1:
        return
    draft, setting = args.draft, args.draft.settings[flag.name]
    written = line.launch.written_file(flag.words[0])
    text = written.text if written else _text_of(job, flag.words[0], line.launch.folder)
    blends = _blends_in(text, draft.has("data.split"))
    for key, blend in blends.items():
        draft.put(key, blend, how=f"from the file of {flag.name}")
    if written is None:
        return
    # Another launch script does not write that file, so it must not read what an earlier run left there.
    if "data.blend" in blends and not written.holes and written.condition is None:
        draft.put("data.blend_file", None)
        draft.link("data.blend", setting)
    else:
        draft.mark(setting, "training", "the script writes this file, and the output reads it as it is")


def _text_of(job: Job, name: Word, folder: str) -> str:
    path = None if isinstance(name.value, Unknown) else job.shell.locate(name, folder)
    try:
        source = job.files.read(path) if path else None
    except CfgxError:
        return ""
    return source.text if source else ""


def _blends_in(text: str, has_split: bool) -> dict[PlanKey, tuple[str, ...]]:
    if has_split:
        return {"data.blend": tuple(text.split())} if text.split() else {}
    try:
        stated = json.loads(text)
        blends = [stated[use] or () for use in ("train", "valid", "test")]
        words = [tuple(each.split() if isinstance(each, str) else map(str, each)) for each in blends]
    except (ValueError, KeyError, TypeError, RecursionError):
        return {}
    return {key: blend for key, blend in zip(BLENDS, words, strict=True) if blend}


def _read_tokenizer(args: MegatronArguments) -> None:
    draft, key = args.draft, schema("megatron")["--tokenizer-type"]
    if args.flag(key.name):
        name = compute(lambda text: current_choice(key, text) or text, args.value(key.name))
        name = draft.put("data.tokenizer", name, args.setting(key.name))
    elif args.flag("--vocab-file") and args.flag("--merge-file"):
        name = draft.put("data.tokenizer", GPT2_TOKENIZER, how="by its two files")
    else:
        return
    flags = {option: args.first(flag, *_older(flag)) for option, flag in TOKENIZER_OPTIONS.items()}
    if name not in ("NullTokenizer", "TikTokenizer") and not isinstance(name, Unknown):
        del flags["vocab_size"]
    flags = {
        option: flag
        for option, flag in flags.items()
        if args.flag(flag) or (name == "TikTokenizer" and option == "tiktoken_num_special_tokens")
    }
    values = {option: args.value(flag) for option, flag in flags.items()}
    if name == "NullTokenizer" and megatron.NULL_TOKENIZER_ADDS_END_TOKEN.holds_in(args.release):
        values |= {"vocab_size": compute(lambda size: size + 1, args.need("--vocab-size"))}
    pairs = tuple(
        (option, tuple(v) if isinstance(v, list) else v) for option, v in values.items() if v is not None
    )
    draft.put(
        "data.tokenizer_options", compute(lambda *_: pairs, *values.values()), *args.stated(*flags.values())
    )


def _older(flag: str) -> tuple[str, ...]:
    return ("--tiktoken-special-tokens",) if flag == TOKENIZER_OPTIONS["special_tokens"] else ()


def _read_order(args: MegatronArguments) -> None:
    draft = args.draft
    args.take("data.seed", "--seed")
    if draft.origins.get("run.seed") and draft.origins["run.seed"].kind == "given":
        draft.put("data.seed", draft.get("run.seed"), how="the run's seed")
    is_planned = "run.steps" in draft.origins and draft.origins["run.steps"].setting == "--train-samples"
    if is_planned and megatron.HAS_CORE_DATASETS.holds_in(args.release):
        planned = args.value("--train-samples")
        draft.put("data.samples", None if isinstance(planned, Unknown) else planned, how="--train-samples")

    def order(loader: str | None, unsharded: bool) -> str:
        if loader != "cyclic":
            return "sequential"
        return "reshuffled" if unsharded else "sharded"

    flags = ("--dataloader-type", NO_SHARDING)
    draft.put("data.order", compute(order, *map(args.value, flags)), *args.stated(*flags))
    if not megatron.HAS_CORE_DATASETS.holds_in(args.release):
        _mark_older_builder(args)


def _mark_older_builder(args: MegatronArguments) -> None:
    note = "this release has a builder of its own, whose split and order may differ a little from today's"
    args.draft.mark(args.draft.default("data set builder", args.release), "speed", note)
    if args.value("--data-impl") in ("lazy", "cached"):
        args.mark(
            "training", "megatron-core reads only the mmap format; preprocess the data again", "--data-impl"
        )


def _read_masks(args: MegatronArguments) -> None:
    for key, flag in MASKS.items():
        args.draft.put(key, args.value(flag), *args.stated(flag))
    flag = MASKS["data.reset_attention"]
    if args.flag(flag) and (cause := _ignores_attention_mask(args)):
        args.draft.put("data.reset_attention", False, args.setting(flag), how=cause)
        args.setting(flag).note = f"{cause}, so tokens see earlier documents"
        hint = "In 16 bits, only --transformer-impl local with --no-masked-softmax-fusion applies it."
        message = f"{flag} is assumed to have no effect: {cause}"
        args.draft.assume(message, args.position(flag), hint, about=("data.reset_attention",))


def _ignores_attention_mask(args: MegatronArguments) -> str:
    """Why the data's mask does not reach the attention scores; empty if it does."""
    plan = args.draft.plan
    if args.value("--no-create-attention-mask-in-dataloader") is True:
        return "the loader makes no mask"
    is_half = plan.precision.dtype in ("fp16", "bf16")
    if args.value("--transformer-impl") == "transformer_engine" and is_half:  # in fp32 it has no such kernel
        return "Transformer Engine's causal attention takes no mask"
    if args.value("--use-flash-attn") is True and not megatron.CORE_MODELS_BY_DEFAULT.holds_in(args.release):
        return "FlashAttention takes no mask"
    fusion, length = schema("megatron")["--no-masked-softmax-fusion"], plan.model.sequence or 0
    rows = (plan.batch.micro or 1) * (plan.model.heads or 1) // (plan.parallel.tensor or 1)
    is_fused = fusion.exists_in(args.release) and not args.flag(fusion.name) and not plan.model.window
    fits = 16 < length <= _LONGEST_FUSED_SOFTMAX and length % 4 == 0 and rows % 4 == 0
    if is_fused and fits and is_half:
        return "the fused causal softmax takes no mask"
    return ""
