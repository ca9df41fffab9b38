"""Megatron's BERT: a norm before each block and at the end, and none after the embedding."""

from ..family import Family, under
from . import bert

FAMILY = Family(
    "megatron-bert",
    "MegatronBertForPreTraining",
    {**bert.FAMILY.fixed, "embedding_norm": False, "final_norm": True},
    keys=bert.FAMILY.keys,
    names={
        **bert.FAMILY.names,
        **under("bert.encoder.layer.*", {"attention_norm": "attention.ln", "mlp_norm": "ln"}),
        "final_norm": "bert.encoder.ln",
    },
    small=bert.FAMILY.small,
)
