"""The Plan's description of the model."""

from typing import Literal

from cfgx.schemas.section import Amount, Count, Fraction, Section, key_field


class Model(Section):
    weight = "model"

    family: str | None = key_field("`gpt` for any decoder-only transformer; else `bert`, `t5` and so on.")
    layers: Count | None = key_field("How many transformer blocks are stacked.", unit="layers")
    hidden: Count | None = key_field("The width of the vector that stands for a token between blocks.")
    heads: Count | None = key_field("Into how many query parts attention is split.", unit="heads")
    kv_heads: Count | None = key_field(
        "How many key and value parts the query heads share; fewer than `heads` is grouped-query attention.",
        unit="heads",
    )
    head_size: Count | None = key_field("The width of one head's queries and keys.")
    ffn: Count | None = key_field("The width inside each block's feed-forward network.")
    sequence: Count | None = key_field("The length of one training sample.", unit="tokens")
    max_positions: Count | None = key_field(
        "The longest input that the position encoding is built for.", unit="tokens"
    )
    vocab: Count | None = key_field("The rows of the embedding table.", unit="tokens")
    activation: str | None = key_field(
        "The nonlinearity of the feed-forward network: `gelu`, `gelu-tanh`, `swiglu`, "
        "`squared-relu` and so on."
    )
    norm: Literal["layernorm", "rmsnorm"] | None = key_field(
        "Whether each block centres and scales its input, or only scales it."
    )
    norm_eps: Amount | None = key_field(
        "What normalization adds to the variance so that it never divides by zero."
    )
    positions: str | None = key_field(
        "How a token's place is encoded: `learned`, `rope`, `alibi`, `none` and so on."
    )
    rope_base: Amount | None = key_field(
        "The number whose powers give the wavelengths of rotary position encoding."
    )
    tied: bool | None = key_field("The output layer uses the embedding table as its weights.")
    bias: bool | None = key_field("The linear layers add a learned offset.")
    qkv_bias: bool | None = key_field(
        "The projection to queries, keys and values adds a learned offset, whatever the other layers do."
    )
    init_std: Amount | None = key_field("The standard deviation of the random first weights.")
    hidden_dropout: Fraction | None = key_field(
        "The share of each block's outputs that is zeroed in training.", unit="fraction", weight="training"
    )
    attention_dropout: Fraction | None = key_field(
        "The share of the attention probabilities that is zeroed in training.",
        unit="fraction",
        weight="training",
    )
    experts: Count | None = key_field(
        "How many feed-forward networks a mixture layer chooses among.", unit="experts"
    )
    experts_per_token: Count | None = key_field(
        "To how many of a mixture's networks the router sends each token.", unit="experts"
    )
