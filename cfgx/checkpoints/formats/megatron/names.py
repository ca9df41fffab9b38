"""The names and the order of Megatron's parameters."""

import re

from cfgx.models.weight_map import local_name, split_numbers

EMBEDDING, HEAD = "embedding.word_embeddings.weight", "output_layer.weight"
EXPERTS = "mlp.experts.local_experts"
LAYER = re.compile(r"(\w+\.layers)\.(\d+)\.(.+)")

# As `named_parameters()` has them, which the optimizer's buffers reverse.
_OUTER = (
    "embedding.word_embeddings",
    "embedding.position_embeddings",
    "embedding.tokentype_embeddings",
    "decoder.layers",
    "decoder.final_layernorm",
    "lm_head.dense",
    "lm_head.layer_norm",
    "output_layer",
    "binary_head",
    "pooler.dense",
)
_IN_LAYER = (
    "input_layernorm",
    "self_attention.linear_proj",
    "self_attention.linear_qkv",
    "self_attention.linear_q_proj",
    "self_attention.linear_q_down_proj",
    "self_attention.linear_q_up_proj",
    "self_attention.linear_kv_down_proj",
    "self_attention.linear_kv_up_proj",
    "self_attention.q_layernorm",
    "self_attention.k_layernorm",
    "self_attention.kv_layernorm",
    "pre_mlp_layernorm",
    "mlp.linear_fc1",
    "mlp.linear_fc2",
    "mlp.router",
    EXPERTS,
    "mlp.shared_experts",  # its gate
    "mlp.shared_experts.linear_fc1",
    "mlp.shared_experts.linear_fc2",
)
_HOSTS = {"input_layernorm": "self_attention.linear_qkv", "pre_mlp_layernorm": "mlp.linear_fc1"}
_LATENT_HOSTS = {
    "self_attention.q_layernorm": "self_attention.linear_q_up_proj",
    "self_attention.kv_layernorm": "self_attention.linear_kv_up_proj",
}


def own_name(name: str) -> str:
    """As a model of Megatron's own layers on one rank would call it, whatever layers saved it."""
    first, dot, _ = name.partition(".")
    return first + dot + local_name(name).partition(".")[2]


def layer_of(name: str) -> int | None:
    match = LAYER.fullmatch(name)
    return int(match[2]) if match else None


def expert_of(name: str) -> int | None:
    return split_numbers(name)[1][-1] if EXPERTS in name else None


def is_buffer(name: str) -> bool:
    """What a router counts, and does not train."""
    module, _, kind = name.rpartition(".")
    return module.endswith("mlp.router") and kind not in ("weight", "bias")


def is_norm_weight(name: str) -> bool:
    return name.endswith(("layernorm.weight", "layer_norm.weight"))


def norm_hosts(is_latent: bool) -> dict[str, str]:
    """The linear layer in which Transformer Engine holds each norm, if the layer has that one."""
    return _LATENT_HOSTS if is_latent else _HOSTS


def position(name: str, hosts: dict[str, str] | None = None, grouped: bool = False) -> tuple[float, ...]:
    """What sorts the parameters into the model's order. A ValueError if that is not known for this one.

    `grouped` experts come matrix by matrix, and not expert by expert.
    """
    module, _, kind = local_name(name).rpartition(".")
    match, is_bias = LAYER.fullmatch(module), kind == "bias"
    if not match:
        return (_OUTER.index(module), is_bias)
    place, module = (_OUTER.index(match[1]), int(match[2])), match[3]
    if (expert := expert_of(name)) is not None:
        matrix = ("linear_fc1", "linear_fc2").index(module.rpartition(".")[2])
        return (
            *place,
            _IN_LAYER.index(EXPERTS),
            *((matrix, expert) if grouped else (expert, matrix)),
            is_bias,
        )
    if hosts and module in hosts:
        return (*place, _IN_LAYER.index(hosts[module]) - 0.5, is_bias)
    return (*place, _IN_LAYER.index(module), is_bias)


def is_known(name: str) -> bool:
    try:
        position(name)
    except ValueError:
        return False
    return True
