"""The model of a job: from its own settings, a config.json, or its size alone."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

from cfgx.base.findings import CfgxError
from cfgx.base.values import Position
from cfgx.memory import architectures
from cfgx.memory.facts import Facts
from cfgx.memory.hardware import count
from cfgx.memory.shape import MOST_LAYERS, Shape, Share

_TOKENIZERS = {"GPT2BPETokenizer": 50257, "BertWordPieceLowerCase": 30522, "Llama3Tokenizer": 128256}
_SMALL_VOCABULARY = 32000
_WIDTH_PER_LAYER = 128  # of published decoders from 1B to 200B, within a factor of two
_HEAD_SIZE = 128


class Model(NamedTuple):
    shape: Shape
    parameters: int
    typical: bool
    """The shape is not the job's, only a usual one for its size."""


def model_of(facts: Facts, parameters: int | None) -> Model:
    config = architectures.model_config(facts.reading)
    fields = architectures.fields_of(config) | _planned(facts)
    typical = "layers" not in fields or "hidden" not in fields
    if typical and parameters is None:
        message = "the job does not say how large its model is"
        hint = "Give --model config.json, or the size alone, such as --parameters 7B."
        if config:
            message = "the model's config.json states no layers and width of a transformer"
            hint = "Give the size, such as --parameters 7B."
        raise CfgxError("missing-fact", message, Position(facts.reading.path), hint, needs=["--parameters"])
    if typical and parameters:
        hidden = fields.setdefault("hidden", max(1, round((parameters * _WIDTH_PER_LAYER / 12) ** (1 / 3))))
        fields.setdefault("layers", min(MOST_LAYERS, max(facts.pipeline, round(parameters / 12 / hidden**2))))
        fields.setdefault("vocab", min(_SMALL_VOCABULARY, 8 * hidden))
    if fields["layers"] > MOST_LAYERS:
        message = f"a model of {fields['layers']} layers is too deep to estimate"
        raise CfgxError("invalid-value", message, Position(facts.reading.path), "Check the number of layers.")
    shape = _complete(facts, fields)
    shape = architectures.refine(shape, config) if config else shape
    shape = _as_megatron_builds(facts, shape) if facts.reading.dialect == "megatron" else shape
    if typical:
        facts.assume(
            f"Only the model's size is known. It is shaped like a usual decoder, {shape.layers} layers of "
            f"width {shape.hidden}, for its buffers, stages and activations (--model config.json)."
        )
    elif parameters and abs(parameters / shape.parameters - 1) > 0.01:
        facts.assume(f"--parameters stands, although the model's shape makes {count(shape.parameters)}.")
    elif not parameters:
        _note_family(facts, str(config.get("model_type")))
    return Model(shape, parameters or shape.parameters, typical)


def _planned(facts: Facts) -> dict[str, Any]:
    model = facts.plan.model
    sizes = (
        "layers",
        "hidden",
        "heads",
        "kv_heads",
        "head_size",
        "ffn",
        "vocab",
        "experts",
        "experts_per_token",
    )
    fields = {name: getattr(model, name) for name in (*sizes, "tied", "qkv_bias")}
    fields |= {"out_bias": model.bias, "mlp_bias": model.bias}
    fields["gated"] = model.activation.endswith("glu") if model.activation else None
    fields["norm_vectors"] = model.norm and (1 if model.norm == "rmsnorm" else 2)
    fields["positions"] = model.max_positions if model.positions == "learned" else None
    return {name: value for name, value in fields.items() if value is not None}


def _complete(facts: Facts, fields: dict[str, Any]) -> Shape:
    hidden = fields["hidden"]
    heads = fields.setdefault("heads", max(1, hidden // _HEAD_SIZE))
    if "vocab" not in fields:
        fields["vocab"] = _TOKENIZERS.get(str(facts.value("--tokenizer-type")), 0)
        if not fields["vocab"]:
            fields["vocab"] = 50257 if facts.states("^--merge-file$") else _SMALL_VOCABULARY
        facts.assume(
            f"The vocabulary is in the tokenizer's files; {fields['vocab']} is taken (--set model.vocab=N)."
        )
    shape = Shape(**{"kv_heads": heads, "head_size": hidden // heads, "ffn": 4 * hidden, **fields})
    return shape._replace(expert_ffn=shape.expert_ffn or shape.ffn)


def _note_family(facts: Facts, model_type: str) -> None:
    family = facts.plan.model.family
    if family not in ("gpt", "bert") and model_type not in architectures.CLASSES:
        name = family or (model_type if model_type != "None" else "given")
        facts.assume(f"The {name} model is counted as plain transformer layers (--parameters corrects this).")


def _as_megatron_builds(facts: Facts, shape: Shape) -> Shape:
    def size(flag: str, default: int) -> int:
        return int(facts.number(flag, default))

    if not facts.states("^--(padded-vocab-size|no-pad-vocab-size)$"):
        unit = max(1, size("--make-vocab-size-divisible-by", 128)) * facts.tensor
        shape = shape._replace(vocab=-(-shape.vocab // unit) * unit)
    if facts.plan.model.family == "t5":
        shape = shape.with_decoder(min(MOST_LAYERS, size("--decoder-num-layers", shape.layers)))
    if facts.switch("--multi-latent-attention"):
        ranks = (size("--q-lora-rank", 0), size("--kv-lora-rank", 32))
        sizes = (size("--qk-pos-emb-head-dim", 64), size("--v-head-dim", 128))
        shape = shape._replace(latent=(*ranks, *sizes), head_size=size("--qk-head-dim", 128))
    elif facts.switch("--qk-layernorm"):
        shape = shape._replace(layer_extra=2 * shape.norm_vectors * shape.head_size)
    return shape._replace(
        expert_ffn=size("--moe-ffn-hidden-size", shape.expert_ffn),
        shared_ffn=size("--moe-shared-expert-intermediate-size", shape.shared_ffn),
        dense_layers=shape.dense_layers | _dense_layers(facts, shape.layers),
    )


def _dense_layers(facts: Facts, layers: int) -> frozenset[int]:
    if facts.has("--expert-interval"):
        interval = int(facts.number("--expert-interval", 2)) or 1
        return frozenset(index for index in range(layers) if (index + 1) % interval)
    text = str(facts.value("--moe-layer-freq") or 1)
    if re.fullmatch(r"[1-9]\d{0,5}", text):
        return frozenset(index for index in range(layers) if index % int(text))
    # A Python list, such as ([0]*3+[1]*58).
    repeated = r"[\[(]([^\[\]()]*)[\])]\s*\*\s*(\d{1,4})"
    for _ in range(3):
        text = re.sub(r"\[([^\[\]]*)\](?!\s*\*)", r"\1", text)
        text = re.sub(repeated, lambda run: f"{run[1]}," * int(run[2]), text)[: 4 * MOST_LAYERS]
    return frozenset(index for index, kind in enumerate(re.findall("[01]", text)) if kind == "0")


def stage_layers(facts: Facts, shape: Shape) -> list[range]:
    """Each pipeline stage's layers. Interleaving deals them out in another order, but in the same numbers."""
    stages = facts.pipeline
    ends = {0: "--decoder-first-pipeline-num-layers", stages - 1: "--decoder-last-pipeline-num-layers"}
    counts = {at: int(n) for at, flag in ends.items() if stages > 1 and (n := facts.number(flag, 0))}
    free = [stage for stage in range(stages) if stage not in counts]
    each, over = divmod(max(0, shape.layers - sum(counts.values())), len(free) or 1)
    # The stages in the middle take what is left over, since those at the ends have the embeddings.
    middle_first = sorted(free, key=lambda stage: abs(2 * stage - stages + 1))
    counts |= {stage: each + (place < over) for place, stage in enumerate(middle_first)}
    if stages > 1 and facts.states("--pipeline-model-parallel-layout|num_layers_per_stage"):
        facts.assume("The layers are spread evenly over the stages; the job's own split is not read.")
    spans, start = [], 0
    for stage in range(stages):
        spans.append(range(start, start := min(shape.layers, start + counts[stage])))
    return spans


def share_of(facts: Facts, model: Model, stage: int, layers: range) -> Share:
    shape, tensor = model.shape, facts.tensor
    split = facts.expert * (int(facts.number("--expert-tensor-parallel-size", tensor)) or 1)
    sizes = [shape.layer(index, tensor, split) for index in layers]
    ends = shape.ends(stage == 0, stage == facts.pipeline - 1, tensor)
    common, experts = ends + sum(size for size, _ in sizes), sum(size for _, size in sizes)
    shard = common / facts.replicas + experts / max(1, facts.world // (facts.pipeline * split))
    table = shape.vocab * shape.hidden / tensor if ends else 0
    scale = model.parameters / shape.parameters
    tensors = len(layers) * ((6 + shape.gated) * (1 + shape.mlp_bias) + 2 * shape.norm_vectors) + 3
    return Share(
        (common + experts) * scale,
        shard * scale,
        max([table, *map(sum, sizes)]),
        max(table, shape.hidden * shape.ffn / tensor),
        tensors,
    )
