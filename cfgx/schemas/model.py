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
    norm_position: Literal["before", "after"] | None = key_field(
        "Whether a norm comes before each block, or after its residual sum as in the first BERT."
    )
    parallel_residual: bool | None = key_field(
        "Attention and the feed-forward network both read the layer's input, side by side."
    )
    output_bias: bool | None = key_field(
        "Attention's output projection adds a learned offset, whatever the other layers do."
    )
    token_types: Count | None = key_field("The rows of the table that embeds a token's segment.")
    head_activation: str | None = key_field(
        "The nonlinearity in a BERT's prediction head, where it is not `activation`."
    )
    rope_fraction: Fraction | None = key_field("The share of each head that is rotated.", unit="fraction")
    rope_interleaved: bool | None = key_field(
        "Rotation pairs neighbouring channels, not the two halves. It only reorders the weights.",
        weight="rounding",
    )
    rope_scaling: str | None = key_field(
        "How the rotary wavelengths are stretched for long inputs: `linear`, `llama3`, `yarn` and so on."
    )
    rope_factor: Amount | None = key_field("By how much the longest rotary wavelengths are stretched.")
    rope_original_positions: Count | None = key_field(
        "The input length before stretching, over which `llama3` and `yarn` count turns.", unit="tokens"
    )
    rope_slow_turns: Amount | None = key_field(
        "A channel that turns fewer times than this over the original length is fully stretched."
    )
    rope_fast_turns: Amount | None = key_field(
        "A channel that turns more times than this over the original length is not stretched."
    )
    rope_amplitude: Amount | None = key_field("YaRN's factor on the rotated part of queries and keys.")
    attention_scale: Amount | None = key_field(
        "A factor on the attention scores, beside one over the square root of the head size."
    )
    window: Count | None = key_field(
        "How many of the latest tokens each token attends to, itself included.", unit="tokens"
    )
    unwindowed_layers: tuple[int, ...] | None = key_field(
        "The layers, from 0, that attend to the whole input in spite of `window`."
    )
    qk_norm: Literal["each head", "all heads", "latent"] | None = key_field(
        "Over what queries and keys are normalized; `latent` is the narrow vectors of latent attention."
    )
    kv_rank: Count | None = key_field(
        "In latent attention, the width through which keys and values pass. `head_size` is then the part "
        "of a head that is not rotated."
    )
    query_rank: Count | None = key_field("In latent attention, the width through which queries pass.")
    rotary_size: Count | None = key_field("In latent attention, the rotated part of a head's query and key.")
    value_size: Count | None = key_field("In latent attention, the width of one head's values.")
    latent_norm_eps: Amount | None = key_field("The `norm_eps` of the norms inside latent attention.")
    expert_ffn: Count | None = key_field("The width inside each expert.")
    dense_layers: tuple[int, ...] | None = key_field(
        "The layers, from 0, that have one feed-forward network in a model with experts."
    )
    shared_ffn: Count | None = key_field(
        "The width of the network that every token passes beside its experts."
    )
    shared_gate: bool | None = key_field("A learned gate scales the shared network's output.")
    router: str | None = key_field("What turns the router's logits into scores: `softmax` or `sigmoid`.")
    router_normalized: bool | None = key_field(
        "The scores of a token's chosen experts are scaled to sum to 1."
    )
    router_scale: Amount | None = key_field("A factor on the chosen experts' scores.")
    router_groups: Count | None = key_field("Into how many groups the experts are split for routing.")
    router_groups_per_token: Count | None = key_field("From how many groups a token's experts may come.")
    router_group_scores: Count | None = key_field("How many of a group's best scores are summed to rank it.")
    router_bias_rate: Amount | None = key_field(
        "By how much each step moves the offsets that steer tokens to idle experts.", weight="training"
    )
    balance_loss: str | None = key_field(
        "Over which tokens the load-balancing loss counts: a micro batch in each `layer`, a `sequence` or "
        "the `global` batch in each layer, or a micro batch with all layers `pooled`.",
        weight="training",
    )
    balance_coefficient: Amount | None = key_field(
        "What each layer with experts adds to the loss when its load is even.", weight="training"
    )
    output_init: Literal["plain", "scaled"] | None = key_field(
        "Whether each block's last projection starts at `init_std`, or at that over sqrt(2 x layers)."
    )
    embedding_init_std: Amount | None = key_field(
        "The standard deviation of the embedding's random first weights, where it is not `init_std`."
    )
    embedding_dropout: Fraction | None = key_field(
        "The share of the embedding's output that is zeroed in training, where it is not `hidden_dropout`.",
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
