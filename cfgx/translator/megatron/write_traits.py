"""The flags for rotary positions, attention, experts and initialization."""

from __future__ import annotations

import math
from itertools import groupby

from cfgx.models.rope import yarn_mscales
from cfgx.schemas.key_types import PlanKey
from cfgx.schemas.model import Model
from cfgx.translator.megatron import entry_code
from cfgx.translator.megatron.read_traits import (
    BALANCE_COEFFICIENT,
    BALANCE_LOSSES,
    BALANCING,
    LATENT,
    LATENT_SIZES,
    LLAMA3,
    YARN_TURNS,
)
from cfgx.translator.megatron.script import MegatronScript
from cfgx.translator.megatron.write_entry import MegatronEntry
from cfgx.translator.model_config import key_of

GROUP = "MODEL"
# The starts of the keys whose flags mean the same in every release that has them.
_KEPT = tuple(
    f"model.{start}"
    for start in (
        *("rope_", "attention_scale", "window", "unwindowed_layers", "qk_norm", "kv_rank", "query_rank"),
        *("expert_ffn", "dense_layers", "shared_", "router", "balance_", "embedding_init_std"),
    )
)


def write_traits(script: MegatronScript, entry: MegatronEntry) -> None:
    model = script.plan.model
    if model.kv_rank is not None or script.is_unknown("model.kv_rank"):
        _write_latent_attention(script)
    _write_rope(script)
    _write_attention(script)
    if "model.experts" in script.output.reading.origins or script.has("--expert-model-parallel-size"):
        _write_experts(script)
        _write_router(script)
        _write_balancing(script)
    script.offer(GROUP, "--embedding-init-method-std", "model.embedding_init_std")
    script.output.exact("model.output_init", "Megatron's default")
    scaled = "Megatron scales the initialization of each block's last projection down by the depth"
    if model.output_init == "plain" and entry.patch(entry_code.PLAIN_INIT, "model.output_init", scaled):
        script.output.exact("model.output_init", "entry.py: patch()")
    _always(script, "norm_position", "before", "Megatron's layers have their norms before each block")
    _always(
        script, "parallel_residual", False, "Megatron's layers run attention and the MLP one after the other"
    )
    _always(script, "output_bias", model.bias, "in Megatron it comes with the MLP's biases")
    _always(script, "embedding_dropout", model.hidden_dropout, "Megatron uses --hidden-dropout there too")
    _keep_own_flags(script)


def _always(script: MegatronScript, field: str, value: object, otherwise: str) -> None:
    """Settle a key at which Megatron has only one value."""
    own = getattr(script.plan.model, field)
    is_close = isinstance(own, float) and isinstance(value, float) and math.isclose(own, value)
    if own is None or own == value or is_close:
        script.output.exact(key_of(field), "Megatron's default")
    else:
        script.output.changed(key_of(field), None, otherwise)


def _keep_own_flags(script: MegatronScript) -> None:
    """A Megatron source's flags say again what they said, also where their value is not known."""
    origins = script.output.reading.origins
    for name, setting in script.source.items():
        keys = tuple(key for key in setting.keys if key.startswith(_KEPT))
        if name == "--rope-type" or (
            keys and all(origins[key].kind != "given" for key in keys if key in origins)
        ):
            script.keep(GROUP, name, keys)


def _write_latent_attention(script: MegatronScript) -> None:
    model = script.plan.model
    script.add(GROUP, LATENT)
    script.offer(GROUP, "--q-lora-rank", "model.query_rank")
    for flag, key in LATENT_SIZES.items():
        script.put(GROUP, flag, key)
    script.output.exact("model.latent_norm_eps", "--norm-epsilon")
    if model.latent_norm_eps not in (None, model.norm_eps):
        note = f"Megatron's latent attention uses it too, where the source has {model.latent_norm_eps:g}"
        script.output.changed(("model.norm_eps", "model.latent_norm_eps"), "--norm-epsilon", note)


def _write_rope(script: MegatronScript) -> None:
    model, output = script.plan.model, script.output
    is_latent, kind = script.has(LATENT), model.rope_scaling
    if is_latent and not model.rope_interleaved:
        note = "Megatron's latent attention pairs neighbouring channels, which only reorders the weights"
        output.equivalent("model.rope_interleaved", None, note)
    elif model.rope_interleaved:
        script.add(GROUP, LATENT if is_latent else "--rotary-interleaved", keys="model.rope_interleaved")
    if model.rope_fraction is not None:
        script.put(GROUP, "--rotary-percent", "model.rope_fraction")
    if kind == "yarn" and model.rope_factor and (model.implied("rope_fraction") == 1):
        _write_yarn(script, is_latent)
    elif kind == "llama3" and not is_latent:
        script.add(GROUP, "--use-rope-scaling", keys="model.rope_scaling")
        script.put(GROUP, "--rope-scaling-factor", "model.rope_factor")
        for key, value in LLAMA3.items():
            _always(script, key.removeprefix("model."), value, f"Megatron fixes {key} at {value:g}")
    elif kind == "linear" and not is_latent and model.rope_factor and not model.rope_factor % 1:
        keys: tuple[PlanKey, ...] = ("model.rope_scaling", "model.rope_factor")
        script.add(GROUP, "--rotary-seq-len-interpolation-factor", int(model.rope_factor), keys=keys)
    elif script.is_unknown("model.rope_scaling") and script.has_megatron_source:
        output.exact(tuple(LLAMA3), "the source's own flags")
    elif kind is not None:
        output.changed(
            "model.rope_scaling", None, f"Megatron cannot give this model RoPE scaling of type {kind}"
        )


def _write_yarn(script: MegatronScript, is_latent: bool) -> None:
    model = script.plan.model
    script.add(
        GROUP, "--rotary-scaling-factor", model.rope_factor, keys=("model.rope_scaling", "model.rope_factor")
    )
    original = (
        "--original-max-position-embeddings" if is_latent else "--yarn-original-max-position-embeddings"
    )
    script.put(GROUP, original, "model.rope_original_positions")
    for flag, (key, default) in YARN_TURNS.items():
        if is_latent:
            _always(script, key.removeprefix("model."), default, f"Megatron fixes {key} at {default:g}")
        else:
            script.offer(GROUP, flag, key)
    if not script.is_unknown("model.rope_amplitude"):
        mscale, everywhere = yarn_mscales({field: model.implied(field) for field in Model.model_fields})
        script.add(GROUP, "--mscale", mscale, keys="model.rope_amplitude")
        script.add(GROUP, "--mscale-all-dim", everywhere, keys="model.attention_scale")
    if not is_latent:
        _always(script, "attention_scale", 1.0, "Megatron scales the scores only under latent attention")


def _write_attention(script: MegatronScript) -> None:
    model = script.plan.model
    if model.qk_norm == "all heads":
        script.output.changed("model.qk_norm", None, "Megatron normalizes each head alone")
    elif model.qk_norm is not None:
        script.add(GROUP, "--qk-layernorm", keys="model.qk_norm")
    if model.window is not None:
        script.add(GROUP, "--window-size", f"{model.window - 1},0", keys="model.window")
        _write_layers(script, "--window-attn-skip-freq", "model.unwindowed_layers")


def _write_layers(script: MegatronScript, flag: str, key: PlanKey) -> None:
    """A Python list with a 0 for each of the key's layers."""
    without, layers = script.plan.get(key), script.plan.model.layers
    if (
        without
        and layers
        and (script.output.reading.origins[key].kind == "given" or not script.keep(GROUP, flag, key))
    ):
        runs = groupby(int(layer not in without) for layer in range(layers))
        script.add(GROUP, flag, "+".join(f"[{kind}]*{len(list(run))}" for kind, run in runs), keys=key)


def _write_experts(script: MegatronScript) -> None:
    script.put(GROUP, "--num-experts", "model.experts")
    script.put(GROUP, "--moe-router-topk", "model.experts_per_token")
    script.offer(GROUP, "--moe-ffn-hidden-size", "model.expert_ffn")
    _write_layers(script, "--moe-layer-freq", "model.dense_layers")
    script.offer(GROUP, "--moe-shared-expert-intermediate-size", "model.shared_ffn")
    if script.plan.model.shared_gate:
        script.add(GROUP, "--moe-shared-expert-gate", keys="model.shared_gate")


def _write_router(script: MegatronScript) -> None:
    model, output = script.plan.model, script.output
    chosen, is_own = model.experts_per_token, script.has_megatron_source
    if model.router in ("sigmoid", "sqrtsoftplus"):
        script.put(GROUP, "--moe-router-score-function", "model.router")
        note = "Megatron normalizes sigmoid scores if, and only if, a token has several experts"
        _always(script, "router_normalized", chosen != 1, note)
    elif not script.is_unknown("model.router"):
        _always(script, "router", "softmax", f"Megatron's router is not the {model.router} one")
        output.exact("model.router_normalized", "Megatron's default")
        if model.router_normalized is False or (chosen == 1 and not script.has(BALANCING)):
            script.add(GROUP, "--moe-router-pre-softmax", keys="model.router_normalized")
            if model.router_normalized is not False and not is_own:
                note = "Megatron does not normalize the score of one expert, which would always be 1"
                output.changed(("model.router_normalized", "model.experts_per_token"), None, note)
    script.offer(GROUP, "--moe-router-topk-scaling-factor", "model.router_scale")
    if model.router_groups_per_token is not None:
        script.put(GROUP, "--moe-router-num-groups", "model.router_groups")
        script.put(GROUP, "--moe-router-group-topk", "model.router_groups_per_token")
        scores = (chosen or 0) // model.router_groups_per_token
        _always(script, "router_group_scores", scores, f"Megatron ranks a group by its {scores} best scores")
    if model.router_bias_rate is not None or (model.router == "sigmoid" and not is_own):
        # The Transformers class has the offsets too, and never moves them.
        script.add(GROUP, "--moe-router-enable-expert-bias")
        rate = model.implied("router_bias_rate")
        script.add(GROUP, "--moe-router-bias-update-rate", rate, keys="model.router_bias_rate")


def _write_balancing(script: MegatronScript) -> None:
    loss = script.plan.model.balance_loss
    if loss is None:
        return
    kind = next((kind for kind, ours in BALANCE_LOSSES.items() if ours == loss), None)
    script.add(GROUP, BALANCING, kind or "aux_loss", keys="model.balance_loss")
    script.put(GROUP, BALANCE_COEFFICIENT, "model.balance_coefficient")
    if kind is None:
        note = "Transformers balances the load of all layers together, and Megatron that of each layer"
        script.output.changed("model.balance_loss", BALANCING, note)
