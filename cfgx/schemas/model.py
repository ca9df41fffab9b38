"""The Plan's description of the model. A trait that a model lacks has no value; see `Model.implied`."""

from typing import Any, Literal

from cfgx.schemas.section import Amount, Count, Fraction, Section, key_field

# What it means that a described model has no value at a key: another key's value, or a constant.
_FOLLOWS = {
    "kv_heads": "heads",
    "qkv_bias": "bias",
    "output_bias": "bias",
    "embedding_init_std": "init_std",
    "embedding_dropout": "hidden_dropout",
    "head_activation": "activation",
}
_PLAIN: dict[str, object] = {
    "norm_position": "before",
    "parallel_residual": False,
    "rope_fraction": 1.0,
    "rope_interleaved": False,
    "rope_scaling": "none",
    "rope_amplitude": 1.0,
    "attention_scale": 1.0,
    "window": 0,
    "unwindowed_layers": (),
    "qk_norm": "none",
    "kv_rank": 0,
    "query_rank": 0,
    "token_types": 0,
    "dense_layers": (),
    "shared_ffn": 0,
    "shared_gate": False,
    "router": "softmax",
    "router_normalized": True,
    "router_scale": 1.0,
    "router_groups": 1,
    "router_bias_rate": 0.0,
    "balance_loss": "none",
    "balance_coefficient": 0.0,
}
# These say nothing of a model in which no layer has experts.
_OF_EXPERTS = ("expert", "dense_layers", "shared_", "router", "balance_")


class Model(Section):
    weight = "model"

    family: str | None = key_field(
        "The kind of model: `gpt` for any decoder-only transformer, or `bert`, `t5` and so on."
    )
    layers: Count | None = key_field(
        "The number of transformer blocks, each with attention and an MLP.", unit="layers"
    )
    hidden: Count | None = key_field("The hidden size: the width of each token's vector between layers.")
    heads: Count | None = key_field("The number of attention (query) heads.", unit="heads")
    kv_heads: Count | None = key_field(
        "The number of key and value heads. Fewer than `heads` means grouped-query attention.",
        unit="heads",
    )
    head_size: Count | None = key_field("The size of one head's queries and keys.")
    ffn: Count | None = key_field("The intermediate size of the feed-forward network (MLP).")
    sequence: Count | None = key_field("The sequence length of one training sample.", unit="tokens")
    max_positions: Count | None = key_field(
        "The maximum sequence length that the position embeddings support.", unit="tokens"
    )
    vocab: Count | None = key_field(
        "The vocabulary size: the number of rows in the embedding table.", unit="tokens"
    )
    activation: str | None = key_field(
        "The activation function of the feed-forward network: `gelu`, `gelu-tanh`, `swiglu`, `squared-relu` "
        "and so on."
    )
    norm: Literal["layernorm", "rmsnorm"] | None = key_field(
        "The kind of normalization: LayerNorm or RMSNorm."
    )
    norm_eps: Amount | None = key_field(
        "The epsilon that normalization adds to the variance, to avoid division by zero."
    )
    positions: str | None = key_field(
        "The kind of position embedding: `learned`, `rope`, `alibi`, `none` and so on."
    )
    rope_base: Amount | None = key_field("The base (theta) of the rotary position embedding (RoPE).")
    tied: bool | None = key_field("Whether the output layer shares its weights with the input embedding.")
    bias: bool | None = key_field("Whether the linear layers have a bias.")
    qkv_bias: bool | None = key_field(
        "Whether the query, key and value projection has a bias, regardless of the other layers."
    )
    init_std: Amount | None = key_field("The standard deviation of the weight initialization.")
    hidden_dropout: Fraction | None = key_field(
        "The dropout probability on the outputs of each block.", unit="fraction", weight="training"
    )
    attention_dropout: Fraction | None = key_field(
        "The dropout probability on the attention probabilities.",
        unit="fraction",
        weight="training",
    )
    experts: Count | None = key_field(
        "The number of experts in a mixture-of-experts (MoE) layer.", unit="experts"
    )
    experts_per_token: Count | None = key_field(
        "The number of experts to which the router sends each token (top-k).", unit="experts"
    )
    norm_position: Literal["before", "after"] | None = key_field(
        "Whether the norm comes before each block (pre-norm), or after its residual sum (post-norm) as in "
        "the original BERT."
    )
    parallel_residual: bool | None = key_field(
        "Whether attention and the feed-forward network run in parallel on the layer's input."
    )
    output_bias: bool | None = key_field(
        "Whether the attention output projection has a bias, regardless of the other layers."
    )
    token_types: Count | None = key_field("The number of token types (segment embeddings).")
    head_activation: str | None = key_field(
        "The activation function in BERT's prediction head, if it is not `activation`."
    )
    rope_fraction: Fraction | None = key_field(
        "The fraction of each head to which RoPE is applied.", unit="fraction"
    )
    rope_interleaved: bool | None = key_field(
        "Whether RoPE pairs neighbouring channels instead of the two halves of a head. This only reorders "
        "the weights.",
        weight="rounding",
    )
    rope_scaling: str | None = key_field(
        "The type of RoPE scaling for long sequences: `linear`, `llama3`, `yarn` and so on."
    )
    rope_factor: Amount | None = key_field("The RoPE scaling factor.")
    rope_original_positions: Count | None = key_field(
        "The original context length before RoPE scaling, which `llama3` and `yarn` use.", unit="tokens"
    )
    rope_slow_turns: Amount | None = key_field(
        "A RoPE channel with fewer rotations than this over the original context length is fully scaled."
    )
    rope_fast_turns: Amount | None = key_field(
        "A RoPE channel with more rotations than this over the original context length is not scaled."
    )
    rope_amplitude: Amount | None = key_field("YaRN's factor on the rotated part of queries and keys.")
    attention_scale: Amount | None = key_field(
        "A factor on the attention scores, in addition to 1 / sqrt(head size)."
    )
    window: Count | None = key_field(
        "The size of the sliding attention window, including the current token.", unit="tokens"
    )
    unwindowed_layers: tuple[int, ...] | None = key_field(
        "The layers, counted from 0, that use full attention instead of the sliding window."
    )
    qk_norm: Literal["each head", "all heads", "latent"] | None = key_field(
        "How queries and keys are normalized (QK norm). `latent` normalizes the low-rank vectors of latent "
        "attention."
    )
    kv_rank: Count | None = key_field(
        "In latent attention, the rank of the key and value projection. `head_size` is then the part of a "
        "head without RoPE."
    )
    query_rank: Count | None = key_field("In latent attention, the rank of the query projection.")
    rotary_size: Count | None = key_field(
        "In latent attention, the size of the part of a head's query and key that has RoPE."
    )
    value_size: Count | None = key_field("In latent attention, the size of one head's values.")
    latent_norm_eps: Amount | None = key_field("The `norm_eps` of the norms inside latent attention.")
    expert_ffn: Count | None = key_field("The intermediate size of each expert.")
    dense_layers: tuple[int, ...] | None = key_field(
        "The layers, counted from 0, that are dense in a mixture-of-experts model."
    )
    shared_ffn: Count | None = key_field(
        "The intermediate size of the shared expert, which every token passes through."
    )
    shared_gate: bool | None = key_field("Whether a learned gate scales the output of the shared expert.")
    router: str | None = key_field(
        "The function that turns the router's logits into scores: `softmax` or `sigmoid`."
    )
    router_normalized: bool | None = key_field(
        "Whether the scores of a token's chosen experts are normalized to sum to 1."
    )
    router_scale: Amount | None = key_field("A factor on the chosen experts' scores.")
    router_groups: Count | None = key_field("The number of expert groups for routing.")
    router_groups_per_token: Count | None = key_field(
        "The number of groups from which a token's experts may be chosen."
    )
    router_group_scores: Count | None = key_field("How many of a group's best scores are summed to rank it.")
    router_bias_rate: Amount | None = key_field(
        "The update rate of the router's expert bias, which steers tokens to underused experts.",
        weight="training",
    )
    balance_loss: str | None = key_field(
        "Over which tokens the load-balancing loss counts: a micro batch in each `layer`, a `sequence` or "
        "the `global` batch in each layer, or a micro batch with all layers `pooled`.",
        weight="training",
    )
    balance_coefficient: Amount | None = key_field(
        "The load-balancing loss that each MoE layer adds when its load is even.", weight="training"
    )
    output_init: Literal["plain", "scaled"] | None = key_field(
        "Whether each block's last projection is initialized with `init_std`, or with `init_std` / sqrt(2 x "
        "layers)."
    )
    embedding_init_std: Amount | None = key_field(
        "The standard deviation of the embedding's initialization, if it is not `init_std`."
    )
    embedding_dropout: Fraction | None = key_field(
        "The dropout probability on the embedding's output, if it is not `hidden_dropout`.",
        unit="fraction",
        weight="training",
    )

    def implied(self, field: str) -> Any:
        """A field's value or, where it has none, what that means in a model whose architecture is known."""
        value = getattr(self, field)
        if field == "experts" and not self.has_experts:
            return 1
        if value is not None:
            return value
        if field == "head_size" and self.hidden and self.heads:
            return self.hidden // self.heads
        if field == "expert_ffn":
            return self.ffn
        return getattr(self, _FOLLOWS[field]) if field in _FOLLOWS else _PLAIN.get(field)

    @property
    def has_experts(self) -> bool:
        return bool(self.experts) and len(self.dense_layers or ()) != self.layers

    def matters(self, field: str) -> bool:
        """Whether another value of this field would give another model."""
        if field == "ffn":
            return not self.has_experts or bool(self.dense_layers)
        if field == "head_activation":
            return self.family == "bert"
        if field == "max_positions":
            return self.rope_scaling != "yarn"
        return field == "experts" or self.has_experts or not field.startswith(_OF_EXPERTS)
