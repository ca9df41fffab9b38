"""OLMo 2: a Llama whose norms follow each block, with a norm across all queries and one across all keys."""

from ..config_keys import attention_bias
from ..family import Family, under
from . import llama

_NORMS = {"attention_norm": "post_attention_layernorm", "mlp_norm": "post_feedforward_layernorm"}

FAMILY = Family(
    "olmo2",
    "Olmo2ForCausalLM",
    {**llama.FIXED, "bias": False, "qk_norm": "all heads"},
    keys=(*llama.keys(norm_eps=1e-5), *attention_bias(False)),
    names=llama.NAMES | under(llama.LAYER, _NORMS),
    small=llama.GROUPED_SMALL,
)
