"""The model's flags."""

from __future__ import annotations

from cfgx.schemas.key_types import PlanKey
from cfgx.translator.megatron.read_layout import PATTERN
from cfgx.translator.megatron.read_model import ACTIVATION_FLAGS, ARCHITECTURE, ENGINE_GELU, VOCABULARY_FLAGS
from cfgx.translator.megatron.script import MegatronScript
from cfgx.translator.megatron.write_entry import MegatronEntry
from cfgx.translator.megatron.write_traits import write_traits

_GROUP = "MODEL"
_DEFAULT = "Megatron's default"
_UNFUSED = "--no-bias-gelu-fusion"  # the fused kernel computes the tanh form
_SIZES: dict[str, PlanKey] = {
    "--hidden-size": "model.hidden",
    "--ffn-hidden-size": "model.ffn",
    "--num-attention-heads": "model.heads",
    "--max-position-embeddings": "model.max_positions",
}
_CHOICES: tuple[PlanKey, ...] = (
    "model.activation",
    "model.norm",
    "model.positions",
    "model.tied",
    "model.bias",
)
_TRAITS: tuple[PlanKey, ...] = (*_CHOICES, "model.qkv_bias", "model.kv_heads")
_POSITIONS = {
    "learned": "learned_absolute",
    **{name: name for name in ("rope", "yarn", "mrope", "relative", "none")},
}


def write_model(script: MegatronScript, entry: MegatronEntry) -> None:
    model = script.plan.model
    if script.has(*PATTERN):
        script.output.exact("model.layers", PATTERN[0])
    else:
        script.put(
            _GROUP,
            "--encoder-num-layers" if script.was_used("--encoder-num-layers") else "--num-layers",
            "model.layers",
        )
    for flag, key in _SIZES.items():
        script.put(_GROUP, flag, key)
    if not script.keep(_GROUP, "--encoder-seq-length", "model.sequence"):
        script.put(_GROUP, "--seq-length", "model.sequence")
    if model.kv_rank is None:
        script.offer(_GROUP, "--kv-channels", "model.head_size")
    _write_architecture(script)
    script.offer(_GROUP, "--norm-epsilon", "model.norm_eps")
    script.offer(_GROUP, "--init-method-std", "model.init_std")
    script.put(_GROUP, "--hidden-dropout", "model.hidden_dropout")
    script.put(_GROUP, "--attention-dropout", "model.attention_dropout")
    write_traits(script, entry)
    if model.family == "bert":
        _write_bert(script)
    _write_vocabulary(script)


def _write_architecture(script: MegatronScript) -> None:
    model, output = script.plan.model, script.output
    output.exact(_TRAITS, _DEFAULT)
    if model.activation in ACTIVATION_FLAGS:
        script.add(_GROUP, ACTIVATION_FLAGS[model.activation], keys="model.activation")
    elif model.activation == "gelu-tanh" and script.has(ENGINE_GELU):
        script.keep(_GROUP, _UNFUSED)
    elif model.activation == "gelu" and (model.bias is not False or script.was_used(_UNFUSED)):
        script.add(_GROUP, _UNFUSED, keys="model.activation")
    elif model.activation == "gelu-tanh" and model.bias is False:
        output.changed("model.activation", None, "without biases, Megatron uses the exact GELU")
    elif model.activation not in (None, "gelu", "gelu-tanh"):
        output.changed(
            "model.activation", None, f"Megatron has no flag for {model.activation}, and uses GELU"
        )
    if model.norm == "rmsnorm":
        script.add(_GROUP, "--normalization", "RMSNorm", keys="model.norm")
    if model.rope_scaling == "yarn" and model.kv_rank is None and model.implied("rope_fraction") == 1:
        script.add(_GROUP, "--position-embedding-type", "yarn", keys="model.positions")
    elif script.is_unknown("model.rope_scaling") and script.was_used("--position-embedding-type"):
        script.keep(_GROUP, "--position-embedding-type", "model.positions")
    elif model.positions in _POSITIONS:
        script.add(_GROUP, "--position-embedding-type", _POSITIONS[model.positions], keys="model.positions")
    elif model.positions is not None:
        output.changed(
            "model.positions", None, f"Megatron has no flag for {model.positions}, and learns its positions"
        )
    if model.rope_base is not None and model.rope_base % 1:
        output.changed("model.rope_base", None, "Megatron takes a whole number")
    elif model.rope_base is not None or (model.positions and script.is_unknown("model.rope_base")):
        script.put(_GROUP, "--rotary-base", "model.rope_base")
    if model.tied is False:
        script.add(_GROUP, "--untie-embeddings-and-output-weights", keys="model.tied")
    if model.bias is False:
        script.add(_GROUP, "--disable-bias-linear", keys=("model.bias", "model.qkv_bias"))
        if model.qkv_bias:
            script.add(_GROUP, "--add-qkv-bias", keys="model.qkv_bias")
    elif model.qkv_bias is False:
        output.changed("model.qkv_bias", None, "in Megatron it comes with the other biases")
    grouped = model.kv_heads not in (None, model.heads) or "--num-query-groups" in script.source
    if grouped or (script.is_unknown("model.kv_heads") and model.heads and model.activation):
        script.add(_GROUP, "--group-query-attention")
        script.put(_GROUP, "--num-query-groups", "model.kv_heads")
    if missing := [key for key in _CHOICES if script.plan.get(key) is None]:
        why = "flags for activation, norm, positions, tying and biases, or empty for a GPT-2"
        for key in _TRAITS:
            if script.is_known(key) and output.outcomes[key].target == _DEFAULT:
                output.manual(key, ARCHITECTURE, f"{_DEFAULT}, unless {ARCHITECTURE} says otherwise")
        output.require(ARCHITECTURE, missing[0], why)
        output.exact(tuple(missing), ARCHITECTURE, "it is a required input of the converted job")
        script.arrays.add(_GROUP, ARCHITECTURE, f"${{{ARCHITECTURE}?{why}}}")


def _write_bert(script: MegatronScript) -> None:
    model, output = script.plan.model, script.output
    output.exact(("model.token_types", "model.head_activation"), _DEFAULT)
    script.keep(_GROUP, "--bert-no-binary-head")
    if model.token_types not in (None, 2):
        output.changed("model.token_types", None, "Megatron's BERT has two token types")
    if model.implied("head_activation") not in (None, "gelu") and output.reading.dialect != "megatron":
        output.changed("model.activation", None, "Megatron's prediction head always uses the exact GELU")


def _write_vocabulary(script: MegatronScript) -> None:
    vocab, tensor, flag = script.plan.model.vocab, script.tensor, "--padded-vocab-size"
    for own in VOCABULARY_FLAGS:
        script.keep(_GROUP, own)
    if vocab is None:
        script.output.exact("model.vocab", "the tokenizer", "Megatron pads the tokenizer's vocabulary")
        return
    padded = -(-vocab // tensor) * tensor
    script.add(_GROUP, flag, padded, keys="model.vocab")
    if padded != vocab:
        note = f"padded to {padded}, which the tensor ranks divide; the added rows take part in the softmax"
        script.output.changed("model.vocab", flag, note)
