"""Megatron's BERT: a norm before each block and at the end, and none after the embedding."""

from ..config_keys import with_defaults
from ..family import Family, under
from . import bert

FAMILY = Family(
    "megatron-bert",
    "MegatronBertForPreTraining",
    {**bert.FAMILY.fixed, "norm_position": "before", "embedding_norm": False, "final_norm": True},
    keys=with_defaults(bert.FAMILY.keys, layers=24, hidden=1024, heads=16, ffn=4096, vocab=29056),
    neutral=bert.FAMILY.neutral,
    names={
        **bert.FAMILY.names,
        **under("bert.encoder.layer.*", {"attention_norm": "attention.ln", "mlp_norm": "ln"}),
        "final_norm": "bert.encoder.ln",
    },
    order=bert.FAMILY.order,
    small=bert.FAMILY.small,
    translated=True,
)
