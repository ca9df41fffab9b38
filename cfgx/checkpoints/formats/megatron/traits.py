"""The model that saved arguments describe, by the fields of the Plan's `model` section."""

import math
from collections.abc import Mapping
from typing import Any

from cfgx.models.families import written_families
from cfgx.models.rope import yarn_gain

from .saved import Args

# What a model has where neither the arguments nor a class say otherwise.
_PLAIN: dict[str, Any] = {
    **dict.fromkeys(("window", "kv_rank", "query_rank", "token_types", "shared_ffn"), 0),
    **dict.fromkeys(("rope_fraction", "rope_amplitude", "attention_scale", "router_scale"), 1.0),
    **dict.fromkeys(("experts", "router_groups"), 1),
    "norm_position": "before",
    "parallel_residual": False,
    "rope_scaling": "none",
    "qk_norm": "none",
    "dense_layers": (),
    "router": "softmax",
    "router_normalized": True,
}
_LATENT_EPSILON = 1e-6
_UNSTATED = ("rope_base", "rope_factor", "rope_original_positions", "rope_slow_turns", "rope_fast_turns")
_OF_EXPERTS = ("experts_per_token", "expert_ffn", "router_groups_per_token")
# A class may differ in these and still compute the same from the same weights.
_OF_TRAINING = (
    "hidden_dropout",
    "embedding_dropout",
    "max_positions",
    "rope_interleaved",
    "balance_coefficient",
)
# Each makes the model compute what no class does, without a tensor that would show it.
_FOREIGN = (
    "apply_residual_connection_post_layernorm",
    "attn_logit_softcapping",
    "activation_func_tanh_clamp_scale",
    "activation_func_clamp_value",
    "glu_linear_offset",
    "moe_apply_probs_on_input",
    "no_rope_freq",
    "qk_l2_norm",
    "use_mup",
    "window_attn_skip_freq",
)
_AS_NAMED = {
    "layers": "num_layers",
    "hidden": "hidden_size",
    "heads": "num_attention_heads",
    "ffn": "ffn_hidden_size",
    "head_size": "kv_channels",
    "max_positions": "max_position_embeddings",
    "init_std": "init_method_std",
    "hidden_dropout": "hidden_dropout",
    "attention_dropout": "attention_dropout",
}


def stated_traits(args: Args, vocab: int, is_bert: bool) -> dict[str, Any]:
    """Only the traits that the model has. Empty if the arguments describe no model."""
    if not args.get("num_attention_heads"):
        return {}
    model = {field: args.get(name) for field, name in _AS_NAMED.items()}
    bias, kind = args.get("add_bias_linear", True), args.get("position_embedding_type", "learned_absolute")
    model |= {
        "family": "bert" if is_bert else "gpt",
        "vocab": vocab,
        "kv_heads": args["num_query_groups"] if args.get("group_query_attention") else model["heads"],
        "activation": _activation(args, bias),
        "norm": args.get("normalization", "LayerNorm").lower(),
        "norm_eps": args.get("layernorm_epsilon", args.get("norm_epsilon")),
        "positions": {"learned_absolute": "learned", "yarn": "rope"}.get(kind, kind),
        "tied": not args.get("untie_embeddings_and_output_weights"),
        "bias": bias,
        "qkv_bias": bool(bias or args.get("add_qkv_bias")),
    }
    if is_bert and args.get("bert_binary_head"):
        model["token_types"] = 2
    if args.get("qk_layernorm"):
        model["qk_norm"] = "latent" if args.get("multi_latent_attention") else "each head"
    if (window := args.get("window_size")) and window[0] >= 0:
        model["window"] = window[0] + 1
    if args.get("multi_latent_attention"):
        model |= _latent_attention(args)
    elif model["positions"] == "rope":
        model |= _rope(args)
    if args.get("num_experts"):
        model |= _experts(args)
    return {field: value for field, value in model.items() if value is not None}


def _activation(args: Args, bias: bool) -> str:
    for name in ("swiglu", "squared_relu", "quick_geglu"):
        if args.get(name):
            return name.replace("_", "-")
    is_fused = (bias and args.get("bias_gelu_fusion")) or args.get("use_te_activation_func")
    return "gelu-tanh" if is_fused else "gelu"


def _rope(args: Args) -> dict[str, Any]:
    found = {"rope_base": float(args.get("rotary_base", 10_000))}
    if args.get("position_embedding_type") == "yarn":
        return found | _yarn(args, args.get("yarn_original_max_position_embeddings"))
    found |= {
        "rope_fraction": args.get("rotary_percent", 1.0),
        "rope_interleaved": args.get("rotary_interleaved", False),
    }
    if args.get("use_rope_scaling"):
        fixed = {"rope_original_positions": 8192, "rope_slow_turns": 1.0, "rope_fast_turns": 4.0}
        return found | fixed | {"rope_scaling": "llama3", "rope_factor": args.get("rope_scaling_factor", 8.0)}
    if (factor := args.get("rotary_seq_len_interpolation_factor")) not in (None, 1):
        return found | {"rope_scaling": "linear", "rope_factor": factor}
    return found


def _yarn(args: Args, original: int | None) -> dict[str, Any]:
    factor, is_latent = args.get("rotary_scaling_factor", 1), args.get("multi_latent_attention")
    if factor == 1:
        return {}
    everywhere = yarn_gain(factor, args.get("mscale_all_dim", 0))
    return {
        "rope_scaling": "yarn",
        "rope_factor": factor,
        "rope_original_positions": original or 4096,
        "rope_slow_turns": (not is_latent and args.get("yarn_beta_slow")) or 1.0,
        "rope_fast_turns": (not is_latent and args.get("yarn_beta_fast")) or 32.0,
        "rope_amplitude": yarn_gain(factor, args.get("mscale", 1)) / everywhere,
        "attention_scale": everywhere**2 if is_latent else 1.0,
    }


def _latent_attention(args: Args) -> dict[str, Any]:
    original = args.get("original_max_position_embeddings")
    return {
        "positions": "rope",
        "rope_base": float(args.get("rotary_base", 10_000)),
        "rope_interleaved": True,
        "kv_rank": args["kv_lora_rank"],
        "query_rank": args.get("q_lora_rank"),
        "head_size": args["qk_head_dim"],
        "rotary_size": args["qk_pos_emb_head_dim"],
        "value_size": args["v_head_dim"],
        **({} if args.get("rope_type") == "rope" else _yarn(args, original)),
    }


def _experts(args: Args) -> dict[str, Any]:
    period, layers = args.get("moe_layer_freq", 1), range(args["num_layers"])
    has_experts = period if isinstance(period, list) else [layer % period == 0 for layer in layers]
    router, chosen = args.get("moe_router_score_function", "softmax"), args.get("moe_router_topk", 2)
    found = {
        "experts": args["num_experts"],
        "experts_per_token": chosen,
        "expert_ffn": args.get("moe_ffn_hidden_size") or args["ffn_hidden_size"],
        "dense_layers": tuple(layer for layer in layers if not has_experts[layer]),
        "shared_ffn": args.get("moe_shared_expert_intermediate_size"),
        "router": router,
        "router_normalized": not args.get("moe_router_pre_softmax") if router == "softmax" else chosen > 1,
        "router_scale": args.get("moe_router_topk_scaling_factor"),
    }
    groups, per_token = args.get("moe_router_num_groups"), args.get("moe_router_group_topk")
    if per_token and per_token != groups:
        found |= {"router_groups": groups, "router_groups_per_token": per_token}
        found["router_group_scores"] = chosen // per_token
    return found


def config_for(args: Args, stated: dict[str, Any]) -> dict[str, Any] | None:
    """That of the first class which computes the same, if there is one. It has no balancing loss."""
    if not stated or any(map(args.get, _FOREIGN)) or args.get("softmax_type", "vanilla") != "vanilla":
        return None
    model = {**_PLAIN, **dict.fromkeys(_UNSTATED + _OF_EXPERTS), "balance_coefficient": 0.0, **stated}
    model |= {"embedding_dropout": model.get("hidden_dropout"), "output_bias": model["bias"]}
    model["expert_ffn"] = model["expert_ffn"] or model["ffn"]
    if model["experts"] == 1:
        unused: tuple[str, ...] = ("expert", "dense_", "shared_", "router")
    else:
        unused = () if model["dense_layers"] else ("ffn",)
    compared = [f for f in model if model[f] is not None and not f.startswith((*unused, *_OF_TRAINING))]
    for family in written_families():
        config = family.config_for(model)
        theirs = _PLAIN | {
            key: each for key, each in family.traits(config).values.items() if each is not None
        }
        theirs.setdefault("kv_heads", theirs["heads"])
        theirs.setdefault("head_size", theirs["hidden"] // theirs["heads"])
        theirs.setdefault("output_bias", theirs.get("bias"))
        if len(theirs["dense_layers"]) == model["layers"]:
            theirs["experts"] = 1
        if all(_same(model[field], theirs.get(field)) for field in (*compared, "experts")):
            return config | {"pad_token_id": None} if model["family"] == "bert" else config
    return None


def class_lacks(stated: Mapping[str, Any]) -> str | None:
    """What a written job adds to the class of `config_for`, since no config can state it."""
    if stated.get("qk_norm") == "latent" and stated["norm_eps"] != _LATENT_EPSILON:
        return f"the latent norms' epsilon is {stated['norm_eps']:g}, and the class's is {_LATENT_EPSILON:g}"
    if stated.get("family") == "bert" and stated["activation"] != "gelu":
        return "the prediction head uses the exact GELU, and the class uses the layers' activation there"
    return None


def _same(ours: Any, theirs: Any) -> bool:
    is_number = isinstance(ours, float) and isinstance(theirs, int | float)
    return math.isclose(ours, theirs, rel_tol=1e-9) if is_number else bool(ours == theirs)
