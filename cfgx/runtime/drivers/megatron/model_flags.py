"""The flags that make a job's model, as it states them and at the small size."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from megatron.core.transformer.utils import is_layer_window_attention

from .. import shrinking, tiny
from ..protocol import CannotRun
from ..shrinking import ModelSizes
from . import flags
from .flags import Flag
from .job import ConfiguredJob

# By the attribute that a flag sets. These are kept as the job states them.
_TRAITS = {
    "add_bias_linear", "add_position_embedding", "add_qkv_bias", "apply_query_key_layer_scaling",
    "apply_residual_connection_post_layernorm", "attention_dropout", "attention_latent_norm_epsilon",
    "attention_output_gate", "attn_logit_softcapping", "bert_binary_head", "bias_gelu_fusion",
    "embedding_init_method_std", "glu_linear_offset", "hidden_dropout", "init_method_std",
    "init_method_xavier_uniform", "layernorm_epsilon", "layernorm_zero_centered_gamma", "mscale",
    "mscale_all_dim", "multi_latent_attention", "normalization", "openai_gelu",
    "original_max_position_embeddings", "position_embedding_type", "qk_l2_norm", "qk_layernorm",
    "quick_geglu", "rope_scaling_factor", "rope_type", "rotary_base", "rotary_interleaved",
    "rotary_scaling_factor", "rotary_seq_len_interpolation_factor", "softmax_type", "squared_relu", "swiglu",
    "untie_embeddings_and_output_weights", "use_rope_scaling", "use_rotary_position_embeddings",
    "moe_apply_probs_on_input", "moe_aux_loss_coeff", "moe_expert_capacity_factor",
    "moe_router_bias_update_rate", "moe_router_dtype", "moe_router_enable_expert_bias",
    "moe_router_load_balancing_type", "moe_router_pre_softmax", "moe_router_score_function",
    "moe_router_topk_scaling_factor", "moe_shared_expert_gate", "moe_token_drop_policy", "moe_z_loss_coeff",
}  # fmt: skip
_TRAIT_PREFIXES = ("activation_func_clamp", "activation_func_tanh", "yarn_")
_EXPERT_COUNTS = {"num_experts", "moe_router_topk", "moe_router_num_groups", "moe_router_group_topk"}
_SIZES = {
    "encoder_num_layers", "encoder_seq_length", "ffn_hidden_size", "group_query_attention", "hidden_size",
    "kv_channels", "kv_lora_rank", "max_position_embeddings", "moe_ffn_hidden_size", "moe_layer_freq",
    "moe_shared_expert_intermediate_size", "no_rope_freq", "num_attention_heads", "num_layers",
    "num_query_groups", "q_lora_rank", "qk_head_dim", "qk_pos_emb_head_dim", "rotary_percent", "seq_length",
    "v_head_dim", "window_attn_skip_freq", "window_size",
}  # fmt: skip
# What changes the model or its loss in a way that is not built here, by the start of the attribute's name.
_NOT_BUILT = (
    "algorithm", "csa_", "decoder_num_layers", "distill", "dsa_", "eagle_", "enable_gpt_oss", "enable_mhc",
    "experimental_attention", "export_", "freeze_", "gdp_", "heterogeneous_", "hybrid_", "is_hybrid",
    "linear_", "logits_load", "modelopt_", "moe_enable_routing_replay", "moe_input_jitter", "moe_latent",
    "moe_num_hash", "moe_router_force", "moe_shortcut_connection", "moe_use_norm", "moe_use_upcycling",
    "mrope_", "mtp_num_layers", "perform_rl", "qk_clip", "spec", "use_checkpoint_args", "use_mup",
    "wide_residual",
)  # fmt: skip
_VOCABULARY = (
    f"--tokenizer-type NullTokenizer --vocab-size {tiny.VOCABULARY} --make-vocab-size-divisible-by 1"
)

STAND_IN = f"""
    --num-layers {tiny.LAYERS} --hidden-size {tiny.HIDDEN} --ffn-hidden-size {tiny.FFN}
    --num-attention-heads {tiny.HEADS} --normalization RMSNorm --norm-epsilon {tiny.NORM_EPS} --swiglu
    --position-embedding-type rope --rotary-base {tiny.ROPE_BASE} --untie-embeddings-and-output-weights
    --seq-length {tiny.SEQUENCE - 1} --max-position-embeddings {tiny.SEQUENCE} {_VOCABULARY}
    --hidden-dropout 0 --attention-dropout 0
"""
PLAIN_KERNELS = """
    --transformer-impl local --no-gradient-accumulation-fusion --no-persist-layer-norm
    --no-masked-softmax-fusion --no-bias-swiglu-fusion --no-bias-dropout-fusion --no-rope-fusion
    --no-moe-grouped-gemm --eval-iters 0 --no-one-logger --rerun-mode disabled
"""


def makes_the_model(flag: Flag) -> bool:
    return _is_trait(flag) or flag.dest in _SIZES | _EXPERT_COUNTS


def _is_trait(flag: Flag) -> bool:
    return flag.dest in _TRAITS or flag.dest.startswith(_TRAIT_PREFIXES)


def demand_buildable(stated: Sequence[Flag], family: str | None) -> None:
    if family not in ("gpt", "bert"):
        raise CannotRun(f"cfgx builds Megatron's GPT and BERT, and this is a {family} model")
    others = [flag for flag in stated if flag.dest.startswith(_NOT_BUILT) and flag.dest != "special_tokens"]
    if others := [flag for flag in others if (flag.dest, flag.value) != ("spec", "local")]:
        raise CannotRun(f"cfgx does not build Megatron's model with {flags.names(others)}")


def sizes(model: Any) -> ModelSizes:
    """From Megatron's TransformerConfig."""
    hidden, heads = model.hidden_size, model.num_attention_heads
    found = ModelSizes(hidden, heads, model.num_query_groups, model.kv_channels)
    if model.multi_latent_attention:
        found = found._replace(kv_heads=heads, head_size=hidden // heads)
    if not model.num_moe_experts:
        return found
    return found._replace(
        experts=model.num_moe_experts,
        experts_per_token=model.moe_router_topk,
        groups=model.moe_router_num_groups or 1,
        groups_per_token=model.moe_router_group_topk or model.moe_router_num_groups or 1,
    )


def windowed(model: Any) -> list[bool]:
    skipped, layers = model.window_attn_skip_freq, range(1, model.num_layers + 1)
    return [is_layer_window_attention(model.window_size, skipped, layer) for layer in layers]


def with_few_experts(stated: Sequence[Flag], job: ConfiguredJob) -> list[str]:
    """Full size in all else: thousands of experts would take seconds to build, and are all alike."""
    kept = [flag for flag in stated if _is_trait(flag) or flag.dest in _SIZES]
    counts = _expert_counts(sizes(job.config.model.transformer).shrunk())
    return [*flags.join(kept), *f"{counts} {_VOCABULARY}".split()]


def small(stated: Sequence[Flag], job: ConfiguredJob) -> list[str]:
    model = job.config.model.transformer
    to = sizes(model).shrunk()
    words = f"""
        --num-layers {shrinking.LAYERS} --hidden-size {to.hidden} --ffn-hidden-size {to.ffn}
        --num-attention-heads {to.heads} --kv-channels {to.head_size} {_VOCABULARY}
        --seq-length {shrinking.SEQUENCE} --max-position-embeddings {shrinking.SEQUENCE} {_expert_counts(to)}
    """
    if to.kv_heads < to.heads:
        words += f" --group-query-attention --num-query-groups {to.kv_heads}"
    if job.args.rotary_percent < 1:
        words += f" --rotary-percent {shrinking.ROTATED_SHARE}"
    if model.no_rope_freq:
        words += f" --no-rope-freq {_listed(model.no_rope_freq)}"
    if any(windowed(model)):
        words += f" --window-size {shrinking.WINDOW - 1},{model.window_size[1]}"
        words += f" --window-attn-skip-freq {_listed(windowed(model))}"
    if model.multi_latent_attention:
        words += f" --kv-lora-rank {shrinking.KV_RANK} --v-head-dim {shrinking.LATENT_VALUE_SIZE}"
        words += f" --qk-head-dim {shrinking.LATENT_SIZE} --qk-pos-emb-head-dim {shrinking.LATENT_SIZE}"
        words += f" --q-lora-rank {shrinking.QUERY_RANK}" if model.q_lora_rank else ""
    if to.experts:
        every = model.moe_layer_freq
        routed = every if isinstance(every, list) else [n % every == 0 for n in range(model.num_layers)]
        words += f" --moe-ffn-hidden-size {to.ffn} --moe-layer-freq {_listed(routed)}"
        if model.moe_shared_expert_intermediate_size:
            words += f" --moe-shared-expert-intermediate-size {to.ffn}"
    return [*flags.join(filter(_is_trait, stated)), *words.split()]


def _expert_counts(to: ModelSizes) -> str:
    if not to.experts:
        return ""
    groups = f"--moe-router-num-groups {to.groups} --moe-router-group-topk 1" if to.groups > 1 else ""
    return f"--num-experts {to.experts} --moe-router-topk {to.experts_per_token} {groups}"


def _listed(full: Sequence[object]) -> str:
    return f"[{','.join(str(int(each)) for each in shrinking.pattern([bool(each) for each in full]))}]"
