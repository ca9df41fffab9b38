"""What a transformer is made of, whichever framework builds it."""

from typing import Literal, NamedTuple

MOST_LAYERS = 10_000
"""More than this are a mistake, and are not counted one by one."""


class Architecture(NamedTuple):
    """What decides the shapes of a model's tensors. It is derived from a config.json or from a Plan.

    A field that the Plan's `model` section also has bears the same name, and is described there.

    The defaults are a plain GPT's. A size of 0 is not stated; `completed` derives it where it can.
    """

    model_type: str | None = None
    """That of the config.json: empty if it names none, and None without a config."""
    layers: int = 0
    hidden: int = 0

    # Embeddings
    vocab: int = 0
    vocab_multiple: int = 0
    """Each tensor-parallel rank's rows are padded to a multiple of this. 0 for no padding."""
    embedding_size: int = 0
    """The width of the embedding. One that is not `hidden` is projected to it, and back."""
    positions: str = "none"
    """learned, rope, alibi, relative or none."""
    max_positions: int = 0
    position_offset: int = 0
    """Rows of a learned position table before the first position."""
    relative_buckets: int = 0
    token_types: int = 0

    # Attention
    heads: int = 0
    kv_heads: int = 0
    head_size: int = 0
    qkv_bias: bool = True
    output_bias: bool | None = None
    """On the attention's output projection. None follows `bias`."""
    qk_norm: Literal["none", "each head", "all heads", "latent"] = "none"
    kv_rank: int = 0
    query_rank: int = 0
    rotary_size: int = 0
    value_size: int = 0

    # The MLP
    ffn: int = 0
    gated: bool = False
    bias: bool = True

    # Experts
    experts: int = 0
    experts_per_token: int = 1
    expert_ffn: int = 0
    dense_layers: tuple[int, ...] = ()
    shared_ffn: int = 0
    """The width of the MLP that every token passes beside its experts."""
    shared_gate: bool = False

    # Norms
    norm: Literal["layernorm", "rmsnorm"] = "layernorm"
    layer_norms: int = 2
    """1 where attention and the MLP share their input, and 4 where their outputs are normed too."""
    embedding_norm: bool = False
    final_norm: bool = True

    # The head
    tied: bool = True
    head_bias: bool = False
    bert_heads: bool = False
    """A dense layer and a norm before the head, a pooler, and a classifier of the next sentence."""

    # A decoder after an encoder
    encoder_decoder: bool = False
    decoder_layers: int = 0
    """Those after the encoder's `layers`. They also attend to the encoder's output."""

    @property
    def depth(self) -> int:
        """All layers, a decoder's too."""
        return self.layers + self.decoder_layers

    def has_experts(self, layer: int) -> bool:
        return self.experts > 0 and layer not in self.dense_layers

    def overlaid(self, other: "Architecture") -> "Architecture":
        """This, with each field that `other` does not leave at its default."""
        defaults = self._field_defaults
        return self._replace(**{name: v for name, v in other._asdict().items() if v != defaults[name]})

    def completed(self) -> "Architecture":
        """With the usual value of each size that is not stated. It needs `hidden` and `heads`."""
        ffn = self.ffn or 4 * self.hidden
        head_size = self.head_size or self.hidden // self.heads
        return self._replace(
            embedding_size=self.embedding_size or self.hidden,
            kv_heads=self.kv_heads or self.heads,
            head_size=head_size,
            output_bias=self.bias if self.output_bias is None else self.output_bias,
            ffn=ffn,
            expert_ffn=self.expert_ffn or ffn,
            decoder_layers=(self.decoder_layers or self.layers) if self.encoder_decoder else 0,
        )

    def padded(self, tensor: int) -> "Architecture":
        """With the vocabulary's rows at this tensor-parallel size."""
        unit = self.vocab_multiple * tensor or 1
        return self._replace(vocab=-(-self.vocab // unit) * unit)


def is_gated(activation: str) -> bool:
    """Whether the activation, by its name in the Plan, multiplies two projections."""
    return activation.endswith("glu")
