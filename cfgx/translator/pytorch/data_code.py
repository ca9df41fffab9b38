"""The data of a written train.py: its options and constants, and the flags that launch.sh gives it."""

from __future__ import annotations

from collections.abc import Collection

from cfgx.codegen.comments import comment
from cfgx.codegen.shell import ShellCode, words
from cfgx.schemas.key_types import PlanKey
from cfgx.schemas.keys import schema
from cfgx.translator.argument_names import is_about_data
from cfgx.translator.data import (
    BLENDS,
    DATA_INPUT,
    DEFAULT_SURPLUS,
    GPT2_TOKENIZER,
    MASKS,
    TOKENIZER_PACKAGES,
    constant_of,
    is_megatron_data,
    needs_end_token,
    place_flags,
)
from cfgx.translator.launch.places import place_words
from cfgx.translator.ledger import plain, shown_value
from cfgx.translator.output import Output
from cfgx.translator.pytorch.module import WrittenModule

ALL_MASKS = ("shift_labels", "position_ids", "attention_mask")
_DTYPES = {"fp32": "float32", "fp16": "float16", "bf16": "bfloat16"}


def write_data(module: WrittenModule, masks: Collection[str] = ALL_MASKS) -> None:
    """Call it before the definitions are added. `masks` are those that the engine and its layout honour."""
    module.gap()
    if is_megatron_data(module.output.plan):
        _write_megatron_data(module)
        _write_tokenizer(module)
        _write_masks(module, masks)
    else:
        _write_own_data(module)
    module.gap()


def data_arguments(output: Output) -> list[ShellCode]:
    """Each flag of train.py's data with its values, as shell text."""
    flags = place_flags(list(output.reading.origins)) if is_megatron_data(output.plan) else {}
    return [ShellCode(words(flag, *place_words(output, key, flag))) for key, flag in flags.items()]


def _write_own_data(module: WrittenModule) -> None:
    output = module.output
    plan, origins = output.plan, output.reading.origins
    output.require(DATA_INPUT, None, "the source's data is in its own code; `cfgx codemod` keeps that code")
    output.exact("data", DATA_INPUT, "it is a required input of the converted job")
    for key in filter(plan.get, MASKS):
        output.changed(key, None, f"changes which tokens are seen or scored, and {DATA_INPUT} has to do so")
    stated = [
        each.name if each.value is True else f"{each.name} {shown_value(plain(each.value))}"
        for each in output.reading.settings
        if is_about_data(each)
    ]
    module.fill(own_data=comment(f"The source has {', '.join(stated)}") if stated else [])
    module.choose(data_kind="own")
    module.constant("DATA_SEED", plan.get("data.seed" if "data.seed" in origins else "run.seed") or 0)


def _write_megatron_data(module: WrittenModule) -> None:
    output = module.output
    plan, data, origins = output.plan, output.plan.data, output.reading.origins
    output.requirements.append("megatron-core")
    output.exact("data", "build_datasets()")
    flags = place_flags(list(origins))
    for key, flag in flags.items():
        output.exact(key, flag)
    _mark_object_storage(output, flags)
    plans_samples = data.samples not in (None, plan.consumed_samples())
    has_surplus = "data.surplus" in origins and data.surplus != DEFAULT_SURPLUS
    module.choose(
        data_kind=plan.get("data.kind"),
        has_split="data.split" in flags,
        has_blend_file="data.blend_file" in flags,
        has_tokenizer_model="data.tokenizer_model" in flags,
        has_vocab_file="data.vocab_file" in flags,
        has_merge_file="data.merge_file" in flags,
        plans_samples=plans_samples,
        has_surplus=has_surplus,
        data_order=data.order or "sequential",
    )
    if "SEQ_LENGTH" not in module.names:
        _constant(module, "SEQ_LENGTH", "model.sequence")
    module.setting("DATA_SEED", "data.seed", kind="int")
    if plans_samples:
        module.setting("PLANNED_SAMPLES", "data.samples", "the order of the samples depends on it", "int")
    if has_surplus:
        module.setting("BLEND_SURPLUS", "data.surplus")
    if data.order in ("reshuffled", "sharded"):
        micro, ranks = data.order_cut or (plan.batch.micro, plan.parallel.data)
        module.constant("SHUFFLE_MICRO_BATCH", micro, "the source's, on which its order depends")
        module.constant("SHUFFLE_RANKS", ranks, "its data-parallel ranks")
    elif output.reading.is_unknown("data.order"):
        output.changed("data.order", None, "the source's loader is not known, and the output's is sequential")


def _mark_object_storage(output: Output, flags: dict[PlanKey, str]) -> None:
    for blend in BLENDS:
        remote = next((path for path in output.plan.get(blend) or () if "://" in path), None)
        key: PlanKey = blend if blend in flags else "data.blend_file"
        if remote and key in flags:
            note = f"train.py reads only local files, and stops at {remote}; give it a copy with {flags[key]}"
            output.changed(key, flags[key], note)


def _constant(module: WrittenModule, name: str, key: PlanKey) -> None:
    """A constant for a key whose outcome is the model's."""
    if (value := module.output.plan.get(key)) is None:
        module.required(name, "int", f"Required: {module.output.require(name, key)}")
    else:
        module.constant(name, value)


def _write_tokenizer(module: WrittenModule) -> None:
    output = module.output
    plan, data, reading = output.plan, output.plan.data, output.reading
    name, options = data.tokenizer, data.tokenizer_options or ()
    has_unknown_options = reading.is_unknown("data.tokenizer_options")
    if (
        name == GPT2_TOKENIZER
        and "data.vocab_file" in reading.origins
        and not (options or has_unknown_options)
    ):
        module.choose(tokenizer="gpt2")  # Megatron's own would ask the Hugging Face hub for a config
        return
    if "data.tokenizer" not in reading.origins and data.kind == "mock" and plan.model.vocab:
        name, options = "NullTokenizer", (("vocab_size", plan.model.vocab),)
    is_built = name in schema("megatron")["--tokenizer-type"].choices
    is_complete = not reading.is_unknown("data.tokenizer") and not has_unknown_options
    # Of the others, none has a padding token that its texts can hold.
    may_mask_padding = name == "HuggingFaceTokenizer" or reading.is_unknown("data.tokenizer")
    if not (needs_end_token(plan) or may_mask_padding or (is_built and is_complete)):
        module.choose(tokenizer="none")
        note = "the data holds token ids already, and nothing is masked by its token"
        output.equivalent(("data.tokenizer", "data.tokenizer_options"), None, note)
        return
    module.choose(tokenizer="built")
    if is_built:
        module.constant("TOKENIZER_TYPE", name)
        output.exact("data.tokenizer", "TOKENIZER_TYPE")
    else:
        why = "the --tokenizer-type of megatron-core that has the source's end-of-document token"
        module.required("TOKENIZER_TYPE", "str", f"Required: {output.require('TOKENIZER_TYPE', None, why)}")
        output.exact("data.tokenizer", "TOKENIZER_TYPE", "it is a required input of the converted job")
    if has_unknown_options:
        module.setting("TOKENIZER_OPTIONS", "data.tokenizer_options", kind="json")
    else:
        # megatron-core takes special tokens only as a list.
        pairs = [(option, list(value) if isinstance(value, tuple) else value) for option, value in options]
        module.constant("TOKENIZER_OPTIONS", pairs)
        output.exact("data.tokenizer_options", "TOKENIZER_OPTIONS")
    if name in TOKENIZER_PACKAGES:
        output.requirements.append(TOKENIZER_PACKAGES[name])


def _write_masks(module: WrittenModule, masks: Collection[str]) -> None:
    output = module.output
    model = output.plan.model
    wanted = {key for key in MASKS if output.plan.get(key) or output.reading.is_unknown(key)}
    # Megatron's other kinds of position count from the start of the sample, whatever the data says.
    has_positions = "data.reset_positions" in wanted and model.positions in ("learned", None)
    refused: dict[PlanKey, str] = {}
    if has_positions and "position_ids" not in masks:
        refused["data.reset_positions"] = "this layout takes no positions, so they run on across documents"
    if "attention_mask" not in masks:
        refused["data.reset_attention"] = "this layout takes no mask, so tokens see earlier documents"
    elif model.window:
        refused["data.reset_attention"] = "Transformers takes a mask only in place of the sliding window"
    for key in MASKS:
        if key in wanted and key in refused:
            output.changed(key, None, refused[key])
        elif key in wanted:
            module.setting(constant_of(MASKS[key]), key, kind="switch")
    written = wanted - refused.keys()
    if "data.reset_positions" in written and not has_positions:
        output.exact("data.reset_positions", "RESET_POSITION_IDS", "as in Megatron, this model ignores them")
    if "shift_labels" not in masks:
        output.changed(
            "data.kind", None, "this layout takes no loss mask, and drops each sample's last target"
        )
    resets_attention = "data.reset_attention" in written
    if resets_attention:
        module.constant("ATTENTION_DTYPE", _DTYPES[output.plan.get("precision.dtype")], "the model's")
    module.choose(
        masks_eod="data.mask_eod_loss" in written,
        resets_positions="data.reset_positions" in written,
        gives_positions=has_positions and "data.reset_positions" in written,
        resets_attention=resets_attention,
        flattens_masks=resets_attention and model.positions in ("learned", None),
    )
