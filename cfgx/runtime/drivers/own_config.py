"""A job's config.json as its Transformers class reads it, and the same config at other sizes."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

import torch
import transformers
from transformers.models.auto import modeling_auto

from . import shrinking
from .protocol import CannotRun
from .shrinking import ModelSizes

# Each size, with the keys that classes have for it.
_KEYS = {
    "hidden": ("hidden_size", "n_embd"),
    "heads": ("num_attention_heads", "n_head"),
    "kv_heads": ("num_key_value_heads", "num_kv_heads"),
    "head_size": ("head_dim",),
    "experts": ("num_local_experts", "num_experts", "n_routed_experts"),
    "experts_per_token": ("num_experts_per_tok",),
    "groups": ("n_group",),
    "groups_per_token": ("topk_group",),
}
_EXPERT_SIZES = ("experts", "experts_per_token", "groups", "groups_per_token")
_WIDTHS = (
    "intermediate_size", "n_inner", "ffn_dim", "ffn_hidden_size", "moe_intermediate_size",
    "shared_expert_intermediate_size",
)  # fmt: skip
_LATENT = {
    "q_lora_rank": shrinking.QUERY_RANK,
    "kv_lora_rank": shrinking.KV_RANK,
    "v_head_dim": shrinking.LATENT_VALUE_SIZE,
    "qk_head_dim": 2 * shrinking.LATENT_SIZE,
    **dict.fromkeys(("qk_nope_head_dim", "qk_rope_head_dim", "head_dim"), shrinking.LATENT_SIZE),
}
_ABOUT_THE_CHECKPOINT = ("torch_dtype", "dtype", "quantization_config", "auto_map", "_attn_implementation")
_NEXT_TOKEN = ("ForCausalLM", "LMHeadModel")
_MASKED = ("BertForPreTraining", "BertForMaskedLM")


class OwnConfig:
    """The real config object at full size, in `full`, with the class that is trained."""

    def __init__(self, stated: dict[str, Any]) -> None:
        self.kind = _model_class(stated)
        self.is_masked = self.kind.__name__.endswith(_MASKED)
        self.states_vocabulary = stated.get("vocab_size", 0) is not None
        values = _for_this_release(copy.deepcopy(stated))
        if not self.states_vocabulary:
            del values["vocab_size"]
        self.full = self._config(values)
        hidden, heads = self.size("hidden"), self.size("heads")
        if not hidden or not heads:
            raise CannotRun(f"cfgx cannot shrink a {self.kind.__name__}")
        self.is_latent = bool(self.get("kv_lora_rank"))
        self.sizes = ModelSizes(
            hidden=hidden,
            heads=heads,
            kv_heads=self.size("kv_heads") or heads,
            head_size=(0 if self.is_latent else self.size("head_size")) or hidden // heads,
            experts=self.size("experts"),
            experts_per_token=self.size("experts_per_token"),
            groups=self.size("groups") or 1,
            groups_per_token=self.size("groups_per_token") or 1,
        )
        if self.is_latent:
            self.sizes = self.sizes._replace(kv_heads=heads)

    def get(self, *keys: str, default: Any = None) -> Any:
        return next((value for key in keys if (value := getattr(self.full, key, None)) is not None), default)

    def size(self, name: str) -> int:
        return int(self.get(*_KEYS[name], default=0))

    def _config(self, values: dict[str, Any]) -> Any:
        values = {key: value for key, value in values.items() if key not in _ABOUT_THE_CHECKPOINT}
        return self.kind.config_class(**values | {"use_cache": False, "attn_implementation": "eager"})

    def outline(self, config: Any) -> Any:
        """The model on the meta device."""
        with torch.device("meta"), _without_initialisation():
            model = self.kind(config)
        model.tie_weights()
        return model

    def with_few_experts(self) -> Any:
        """Full size in all else: thousands of experts would take seconds to build, and are all alike."""
        values = copy.deepcopy(self.full.to_dict())
        _set_sizes(values, self.sizes.shrunk(), _EXPERT_SIZES)
        return self._config(values)

    def resized(
        self, sizes: ModelSizes, ffn: int, *, routed: Sequence[bool], windowed: Sequence[bool], table: bool
    ) -> Any:
        """`routed` and `windowed` are for each layer. `table`: the positions are learned."""
        values = copy.deepcopy(self.full.to_dict())
        _set_sizes(values, sizes, list(_KEYS))
        if sizes.heads * sizes.head_size != sizes.hidden:
            values["head_dim"] = sizes.head_size
        _replace(values, dict.fromkeys(_WIDTHS, ffn))
        _replace(values, dict.fromkeys(("num_hidden_layers", "n_layer"), len(routed)))
        _replace(values, {"vocab_size": shrinking.VOCABULARY, "n_shared_experts": 1})
        if "n_inner" in values:
            values["n_inner"] = ffn
        if width := values.get("word_embed_proj_dim"):
            values["word_embed_proj_dim"] = sizes.hidden // (1 if width == self.sizes.hidden else 2)
        if self.is_latent:
            _replace(values, _LATENT)
        if table:
            _replace(values, dict.fromkeys(("max_position_embeddings", "n_positions"), shrinking.SEQUENCE))
        # The padding token's row gets no gradient, so it is one that no sample has.
        special = ("pad_token_id", "bos_token_id", "eos_token_id")
        values |= {key: shrinking.VOCABULARY - 1 for key in special if values.get(key) is not None}
        _shrink_rotation(values, sizes.head_size, self.sizes.head_size)
        _set_layers(values, routed, windowed)
        return self._config(values)


def _model_class(stated: dict[str, Any]) -> Any:
    model_type, named = str(stated.get("model_type")), stated.get("architectures")
    tables = (
        modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
        modeling_auto.MODEL_FOR_PRETRAINING_MAPPING_NAMES,
    )
    name = str(named[0]) if named else tables["bert" in model_type].get(model_type)
    if name is None:
        raise CannotRun(f"Transformers {transformers.__version__} has no language model of type {model_type}")
    if not hasattr(transformers, name):
        raise CannotRun(f"Transformers {transformers.__version__} has no class {name}")
    if not name.endswith((*_NEXT_TOKEN, *_MASKED)):
        raise CannotRun(f"cfgx has no samples for the loss of a {name}")
    return getattr(transformers, name)


def _for_this_release(values: dict[str, Any]) -> dict[str, Any]:
    """A config that Transformers 5 saved, as 4 spells it. Any other is left to the class as it is."""
    saved_by_5 = not str(values.get("transformers_version", "4")).startswith(("2", "3", "4"))
    if not saved_by_5 or not transformers.__version__.startswith("4"):
        return values
    rope = values.pop("rope_parameters", None) or {}
    if "rope_theta" in rope:
        values |= dict.fromkeys(("rope_theta", "rotary_emb_base"), rope.pop("rope_theta"))
    if "partial_rotary_factor" in rope:
        values |= dict.fromkeys(("partial_rotary_factor", "rotary_pct"), rope.pop("partial_rotary_factor"))
    if rope.get("rope_type", "default") != "default":
        values["rope_scaling"] = rope
    if "num_local_experts" in values:
        values.setdefault("num_experts", values["num_local_experts"])
    return values


def _without_initialisation() -> Any:
    return getattr(transformers.modeling_utils, "init", transformers.modeling_utils).no_init_weights()


def _replace(values: dict[str, Any], sizes: dict[str, Any]) -> None:
    """Only what the config has: a size of None or 0 says that a part is absent, or is derived."""
    values |= {key: size for key, size in sizes.items() if values.get(key)}


def _set_sizes(values: dict[str, Any], sizes: ModelSizes, names: Sequence[str]) -> None:
    _replace(values, {key: getattr(sizes, name) for name in names for key in _KEYS[name]})


def _shrink_rotation(values: dict[str, Any], head_size: int, full_head_size: int) -> None:
    share = 1.0
    ropes = [rope for key in ("rope_parameters", "rope_scaling") if isinstance(rope := values.get(key), dict)]
    for table in (values, *ropes):
        for key in ("partial_rotary_factor", "rotary_pct"):
            if 0 < (table.get(key) or 1) < 1:
                share = table[key] = shrinking.ROTATED_SHARE
    if rotated := values.get("rotary_dim"):
        values["rotary_dim"] = int(head_size * (shrinking.ROTATED_SHARE if rotated < full_head_size else 1))
    for rope in ropes:  # longrope has a factor for each frequency
        lists = [key for key in ("short_factor", "long_factor") if key in rope]
        rope |= {key: rope[key][-int(head_size * share) // 2 :] for key in lists}


def _set_layers(values: dict[str, Any], routed: Sequence[bool], windowed: Sequence[bool]) -> None:
    dense = [layer for layer, has_experts in enumerate(routed) if not has_experts]
    if any(windowed):
        values["sliding_window"] = shrinking.WINDOW
    for_layers = {
        "first_k_dense_replace": len(dense),
        "mlp_only_layers": dense,
        "decoder_sparse_step": 1,
        "mlp_layer_types": ["sparse" if each else "dense" for each in routed],
        "max_window_layers": windowed.count(False),
        "sliding_window_pattern": 2,
        "layer_types": ["sliding_attention" if each else "full_attention" for each in windowed],
    }
    values |= {key: value for key, value in for_layers.items() if values.get(key) is not None}
