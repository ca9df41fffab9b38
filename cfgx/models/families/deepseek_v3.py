"""DeepSeek-V3: the parameters of DeepSeek-V2, and a sigmoid router whose correction is not trained."""

from typing import Any

from .. import rope
from ..config_keys import ConfigKey, ConfigPart, ModelConfig, Traits, number_in, with_defaults
from . import deepseek_v2


def _read_groups(config: ModelConfig, model: Traits) -> dict[str, Any]:
    groups, chosen = number_in(config, "n_group", 8), number_in(config, "topk_group", 4)
    if chosen >= groups:
        return {}
    return {"router_groups": groups, "router_groups_per_token": chosen, "router_group_scores": 2}


def _write_groups(model: Traits) -> dict[str, Any]:
    return {"n_group": model["router_groups"], "topk_group": model["router_groups_per_token"] or 1}


_PUBLISHED = {
    "layers": 61,
    "hidden": 7168,
    "heads": 128,
    "kv_heads": 128,
    "ffn": 18432,
    "vocab": 129_280,
    "max_positions": 4096,
    "head_size": 128,
    "query_rank": 1536,
    "kv_rank": 512,
    "rotary_size": 64,
    "value_size": 128,
    "experts": 256,
    "experts_per_token": 8,
    "expert_ffn": 2048,
}

FAMILY = deepseek_v2.FAMILY._replace(
    model_type="deepseek_v3",
    class_name="DeepseekV3ForCausalLM",
    fixed={**deepseek_v2.FAMILY.fixed, "router": "sigmoid", "latent_norm_eps": 1e-6},
    keys=(
        *with_defaults(deepseek_v2.FAMILY.keys, **_PUBLISHED),
        ConfigKey("router_normalized", "norm_topk_prob", True),
        ConfigKey("router_scale", "routed_scaling_factor", 2.5),
        ConfigKey("rope_interleaved", "rope_interleave", True),
    ),
    parts=(
        rope.base(),
        rope.scaling(scales_scores=True),
        deepseek_v2.shared_experts(default=1),
        deepseek_v2.first_dense_layers(default=3),
        ConfigPart(("n_group", "topk_group"), _read_groups, _write_groups),
    ),
    neutral={
        "attention_bias": False,
        "output_router_logits": False,
        "scoring_func": "sigmoid",
        "topk_method": "noaux_tc",
        "moe_layer_freq": 1,
    },
    ignored=("head_dim", "qk_head_dim", "num_nextn_predict_layers", "ep_size", "aux_loss_alpha", "seq_aux"),
    translated=True,
)
