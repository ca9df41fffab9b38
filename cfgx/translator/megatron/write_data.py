"""Megatron's flags for the data, its tokenizer, its order and its masks."""

from __future__ import annotations

from cfgx.frameworks import megatron
from cfgx.schemas.keys import schema
from cfgx.translator.data import DEFAULT_SURPLUS, GPT2_TOKENIZER, MASKS, is_megatron_data, place_flags
from cfgx.translator.launch.places import place_words
from cfgx.translator.megatron.read_data import NO_SHARDING, TOKENIZER_OPTIONS
from cfgx.translator.megatron.script import MegatronScript
from cfgx.translator.output import Layout

_GROUP = "DATA"
_SOURCES = (
    "--data-path",
    "--mock-data",
    "--train-data-path",
    "--data-args-path",
    "--per-split-data-args-path",
)
_PLAIN_ATTENTION = ("--no-masked-softmax-fusion", "--no-persist-layer-norm")


def write_data(script: MegatronScript, layout: Layout) -> None:
    """Call it once the model and the length are written."""
    if is_megatron_data(script.plan):
        script.output.exact("data", "Megatron's default")
        if script.plan.data.kind == "mock":
            script.add(_GROUP, "--mock-data", keys="data.kind")
        for key, flag in place_flags(list(script.output.reading.origins)).items():
            script.add(_GROUP, flag, *place_words(script.output, key, flag), keys=key)
        _write_tokenizer(script)
        _write_order(script, layout)
    elif script.has(*_SOURCES):
        script.output.exact("data", "the source's own flags")
    else:
        script.ask(_GROUP, "--data-path", None, "the prefix of the preprocessed .bin and .idx files")
        script.add(_GROUP, "--split", "100,0,0")
        script.output.exact("data", "--data-path", "it is a required input of the converted job")
    _ask_for_tokenizer(script)
    _write_masks(script)


def _write_tokenizer(script: MegatronScript) -> None:
    data, output, flag = script.plan.data, script.output, "--tokenizer-type"
    if data.tokenizer in schema("megatron")[flag].choices:
        script.add(_GROUP, flag, data.tokenizer, keys="data.tokenizer")
    elif "data.tokenizer" in output.reading.origins and not script.keep(_GROUP, flag, "data.tokenizer"):
        script.ask(_GROUP, flag, "data.tokenizer", "the kind of tokenizer")
    if script.is_unknown("data.tokenizer_options"):
        kept = [script.keep(_GROUP, each) for each in TOKENIZER_OPTIONS.values()]
        if not any(kept):
            output.changed("data.tokenizer_options", None, "the tokenizer's options are not known")
    for name, value in data.tokenizer_options or ():
        option = TOKENIZER_OPTIONS.get(name)
        if option is None:
            output.changed("data.tokenizer_options", None, f"Megatron has no flag for the option {name}")
        elif name == "vocab_size" and isinstance(value, int):
            adds_one = megatron.NULL_TOKENIZER_ADDS_END_TOKEN.holds_in(output.release)
            script.arrays.drop(option)
            script.add(_GROUP, option, value - (adds_one and data.tokenizer == "NullTokenizer"))
        elif value is True:
            script.add(_GROUP, option)
        elif value is not False:
            script.add(_GROUP, option, *(value if isinstance(value, tuple) else (value,)))


def _ask_for_tokenizer(script: MegatronScript) -> None:
    if script.has("--tokenizer-type"):
        return
    if script.has("--vocab-file", "--merge-file"):
        plain = GPT2_TOKENIZER if script.has("--merge-file") else "BertWordPieceLowerCase"
        script.add(_GROUP, "--tokenizer-type", plain)
    elif script.has("--tokenizer-model"):
        script.ask(_GROUP, "--tokenizer-type", None, "the kind of tokenizer")
    elif is_megatron_data(script.plan) and script.plan.model.vocab and not any(map(script.plan.get, MASKS)):
        script.add(_GROUP, "--tokenizer-type", "NullTokenizer")  # the data holds token ids already
        script.add(_GROUP, "--vocab-size", script.plan.model.vocab)
    else:
        script.add(_GROUP, "--tokenizer-type", "HuggingFaceTokenizer")
        script.ask(_GROUP, "--tokenizer-model", None, "a Hugging Face name or folder")


def _write_order(script: MegatronScript, layout: Layout) -> None:
    plan, data, output = script.plan, script.plan.data, script.output
    if data.seed is not None and not script.has("--seed"):
        script.add("TRAINING", "--seed", data.seed)
    output.exact("data.seed", "--seed")
    if None not in (data.seed, plan.run.seed) and data.seed != plan.run.seed:
        output.changed("data.seed", "--seed", "Megatron has one seed for the weights and for the data")
    if data.surplus != DEFAULT_SURPLUS:
        script.offer(_GROUP, "--mid-level-dataset-surplus", "data.surplus")
    if data.order in ("reshuffled", "sharded"):
        script.add(_GROUP, "--dataloader-type", "cyclic", keys="data.order")
        if data.order == "reshuffled":
            script.add(_GROUP, NO_SHARDING, keys="data.order")
        if data.order_cut not in (None, (layout.micro, layout.data)):
            note = (
                "the cyclic loader draws other samples with another micro-batch or other data-parallel ranks"
            )
            output.changed("data.order", "--dataloader-type", note)
    elif data.order is None:
        script.keep(_GROUP, "--dataloader-type", "data.order")
        script.keep(_GROUP, NO_SHARDING)
    if data.samples not in (None, plan.consumed_samples()):
        _write_planned_samples(script, plan.get("data.samples"))


def _write_planned_samples(script: MegatronScript, planned: int) -> None:
    plan, flag = script.plan, "--train-samples"
    batch, consumed = plan.get("batch.global"), plan.consumed_samples()
    if script.has(flag) and not plan.batch.ramp and planned // batch == plan.run.steps:
        script.arrays.drop(flag)
        script.add("TRAINING", flag, planned, keys="data.samples")
        return
    note = f"the shuffle is planned for the samples that the run takes, and not for {planned}"
    if consumed is not None and abs(planned - consumed) < batch:
        script.output.equivalent("data.samples", None, f"{note}; this seldom gives another order")
    else:
        script.output.changed("data.samples", None, note)


def _write_masks(script: MegatronScript) -> None:
    for key, flag in MASKS.items():
        if script.is_unknown(key):
            script.output.changed(key, None, f"it is not known whether the source has {flag}")
        elif script.plan.get(key) or script.was_used(flag):
            script.add(_GROUP, flag, keys=key)
        elif script.is_known(key):
            script.output.exact(key, "Megatron's default")
    if script.plan.data.reset_attention and script.output.reading.dialect != "megatron":
        _apply_attention_mask(script)
    elif script.plan.data.reset_attention and not script.has("--transformer-impl"):
        _apply_attention_mask(script)  # the source's release had no Transformer Engine by default


def _apply_attention_mask(script: MegatronScript) -> None:
    """The causal kernels of Transformer Engine and of the fused softmax ignore it."""
    plan = script.plan
    if plan.parallel.sequence or plan.parallel.context != 1 or plan.precision.fp8:
        note = "this layout needs Transformer Engine, whose causal attention takes no mask"
        script.output.changed("data.reset_attention", None, note)
        return
    script.add("MODEL", "--transformer-impl", "local")
    for flag in _PLAIN_ATTENTION:
        script.add("MODEL", flag)
