"""BERT: an encoder whose norms follow each block, with its two heads for pre-training."""

from ..config_keys import ConfigKey, tied, usual_keys, with_defaults
from ..family import SMALL, Family, under

FAMILY = Family(
    "bert",
    "BertForPreTraining",
    {
        "family": "bert",
        "norm": "layernorm",
        "norm_position": "after",
        "positions": "learned",
        "bias": True,
        "qkv_bias": True,
        "embedding_norm": True,
        "final_norm": False,
        "bert_heads": True,
        "head_bias": True,
    },
    keys=(
        *with_defaults(usual_keys(512), layers=12, hidden=768, heads=12, ffn=3072, vocab=30522),
        ConfigKey("activation", "hidden_act", "gelu"),
        ConfigKey("norm_eps", "layer_norm_eps", 1e-12),
        tied(True),
        ConfigKey("hidden_dropout", "hidden_dropout_prob", 0.1),
        ConfigKey("attention_dropout", "attention_probs_dropout_prob", 0.1),
        ConfigKey("token_types", "type_vocab_size", 2),
    ),
    neutral={"position_embedding_type": "absolute"},
    names={
        "embedding": "bert.embeddings.word_embeddings",
        "positions": "bert.embeddings.position_embeddings",
        "token_types": "bert.embeddings.token_type_embeddings",
        "embedding_norm": "bert.embeddings.LayerNorm",
        **under(
            "bert.encoder.layer.*",
            {
                "attention.query": "attention.self.query",
                "attention.key": "attention.self.key",
                "attention.value": "attention.self.value",
                "attention.output": "attention.output.dense",
                "attention_norm": "attention.output.LayerNorm",
                "mlp.in": "intermediate.dense",
                "mlp.down": "output.dense",
                "mlp_norm": "output.LayerNorm",
            },
        ),
        "pooler": "bert.pooler.dense",
        "next_sentence": "cls.seq_relationship",
        "head_dense": "cls.predictions.transform.dense",
        "head_norm": "cls.predictions.transform.LayerNorm",
        "head": "cls.predictions.decoder",
        "head_bias": "cls.predictions",
    },
    order="""
        bert cls embeddings encoder pooler word_embeddings position_embeddings token_type_embeddings layer
        attention ln self intermediate output query key value dense LayerNorm predictions seq_relationship
        transform decoder
    """,
    small=SMALL,
    translated=True,
)
