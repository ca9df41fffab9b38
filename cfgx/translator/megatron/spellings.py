"""Old and Megatron-DeepSpeed spellings that mean the same as one of today's."""

from __future__ import annotations

from cfgx.frameworks.megatron import FIRST_SPELLINGS
from cfgx.schemas.keys import Key, schema
from cfgx.translator.megatron.release import LATEST

_FLAGS = {
    "--activations-checkpoint-method": "--recompute-method",
    "--activations-checkpoint-num-layers": "--recompute-num-layers",
    "--batch-size": "--micro-batch-size",
    "--checkpoint-num-layers": "--recompute-num-layers",
    "--distribute-checkpointed-activations": "--distribute-saved-activations",
    "--ds-sequence-parallel-size": "--context-parallel-size",
    "--layernorm-epsilon": "--norm-epsilon",
    "--min-scale": "--min-loss-scale",
    "--model-parallel-size": "--tensor-model-parallel-size",
    "--moe-expert-parallel-size": "--expert-model-parallel-size",
    "--num-experts-switch": "--num-experts",
    "--num-key-value-heads": "--num-query-groups",
    "--override-lr-scheduler": "--override-opt_param-scheduler",
    "--rotary-position-embeddings-theta": "--rotary-base",
    "--topk": "--moe-router-topk",
    "--use-checkpoint-lr-scheduler": "--use-checkpoint-opt_param-scheduler",
    "--use-custom-fsdp": "--use-megatron-fsdp",
    "--warmup": "--lr-warmup-fraction",
}
_VALUES = {
    "HFTokenizer": "HuggingFaceTokenizer",
    "absolute": "learned_absolute",
    "layernorm": "LayerNorm",
    "rmsnorm": "RMSNorm",
    "rotary": "rope",
}


# These are not today's flag under another name alone: its default, or what it needs beside it, differs.
_NEAR = ("--ds-sequence-parallel-size", "--num-key-value-heads", "--topk", "--use-custom-fsdp")


def same_meaning(spelling: str, release: str) -> str | None:
    """The spelling that `release` has for the very same flag, whether it is newer or older."""
    table = schema("megatron")
    others = [new for old, new in _FLAGS.items() if old == spelling and old not in _NEAR]
    others += [old for old, new in _FLAGS.items() if new == spelling and old not in _NEAR + FIRST_SPELLINGS]
    others += table[spelling].at(release).spellings
    return next((name for name in others if name != spelling and table[name].exists_in(release, name)), None)


def current_flag(spelling: str, release: str | None) -> tuple[str, Key] | None:
    """Today's spelling of a flag of `release`, and its key; None where the common parser has no such flag."""
    spelling = _FLAGS.get(spelling, spelling)
    key = schema("megatron").get(spelling)
    if key is None or "entry-point" in (*key.marks, *key.at(release).marks) or not key.exists_in(LATEST):
        return None
    return (spelling if key.exists_in(LATEST, spelling) else key.name), key


def current_choice(key: Key, text: str) -> str | None:
    """Today's spelling of a value; None where it is no choice any more."""
    choices = [str(choice) for choice in key.choices]
    if not choices or text in choices:
        return text
    return _VALUES[text] if _VALUES.get(text) in choices else None
