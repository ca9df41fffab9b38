"""The job's own model, built from its config.json by the real Transformers class, and shrunk."""

from __future__ import annotations

import copy
import json
import math
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import torch
from torch import nn

from . import shrinking
from .own_config import OwnConfig
from .own_samples import LOGITS_SAMPLES, own_batch
from .protocol import CannotRun, ModelReport, Observed, pack
from .roles import ClassRoles, shared_weight, spread
from .shrinking import ModelSizes
from .trainee import Trainee

_MOST_WEIGHTS = 500_000  # a small model with more has a size that cfgx does not know how to shrink
_ACTIVATIONS = dict.fromkeys(("gelu_new", "gelu_pytorch_tanh", "gelu_fast"), "gelu-tanh")
_ACTIVATIONS |= {"swish": "silu", "relu2": "squared_relu"}


class OwnModel(Trainee):
    """Raises CannotRun, or whatever the class raises, where the config gives no model that can be trained."""

    is_own = True

    def __init__(self, stated: dict[str, Any], ragged: bool = False) -> None:
        super().__init__(ragged)
        self._config = config = OwnConfig(stated)
        self._outline = config.outline(config.with_few_experts())
        self._shapes = self._roles_at(config.sizes).shapes(self._outline)
        layers = _layers(self._outline)
        self._routed = [f"{number}.router.weight" in self._shapes for number in range(len(layers))]
        self._windowed = [self._has_window(number, layer) for number, layer in enumerate(layers)]
        self._sizes = config.sizes.shrunk()
        self._roles = self._roles_at(self._sizes)
        self._small = self._resized(self._sizes, self._sizes.ffn, shrinking.LAYERS)
        self._small_outline = config.outline(self._small)
        if sum(parameter.numel() for parameter in self._small_outline.parameters()) > _MOST_WEIGHTS:
            raise CannotRun(f"cfgx cannot shrink a {config.kind.__name__}")
        self.experts = self._sizes.experts
        self._spreads: dict[str, list[float]] | None = None

    def _roles_at(self, sizes: ModelSizes) -> ClassRoles:
        return ClassRoles(self._config.full.model_type, sizes.heads, sizes.kv_heads)

    def _has_window(self, number: int, layer: Any) -> bool:
        get = self._config.get
        if not get("sliding_window") or not get("use_sliding_window", default=True):
            return False
        if kinds := get("layer_types"):
            return bool(kinds[number] == "sliding_attention")
        return bool(getattr(layer, "is_sliding", number >= get("max_window_layers", default=0)))

    def _resized(self, sizes: ModelSizes, ffn: int, layers: int) -> Any:
        routed, windowed = (shrinking.pattern(each, layers) for each in (self._routed, self._windowed))
        table = "positions.weight" in self._shapes
        config = self._config.resized(sizes, ffn, routed=routed, windowed=windowed, table=table)
        if any(routed) and self._config.get("router_aux_loss_coef"):
            # The class's term is a mean over layers and a sum over a token's experts. Each layer's stays.
            config.router_aux_loss_coef *= sum(routed) / sum(self._routed)
            config.router_aux_loss_coef *= self._config.sizes.experts_per_token / sizes.experts_per_token
        return config

    def model(self, build: Callable[[Any], Any] | None = None) -> Any:
        torch.manual_seed(0)
        return (build or self._config.kind)(copy.deepcopy(self._small)).float().train()

    def fitting_model(self, tensor: int = 1, layers: int = 0, experts: int = 0) -> Any:
        full, sizes = self._config.sizes, self._sizes
        if experts and not sizes.experts:
            return super().fitting_model(tensor, layers, experts)
        if tensor > 1:
            sizes = sizes._replace(
                hidden=4 * full.heads, heads=full.heads, kv_heads=full.kv_heads, head_size=4
            )
        if experts:
            sizes = sizes._replace(experts=math.lcm(sizes.experts, experts))
        config = self._resized(sizes, 8 * tensor, max(layers, shrinking.LAYERS))
        return self._config.kind(config).float().train()

    def hand_over(self, model: Any) -> None:
        self._spreads = {
            role: spread(part)
            for name, parameter in model.named_parameters()
            for role, part in self.shared(name, parameter).items()
        }
        self._load(model)
        self.dropout.follow(model.named_modules)

    def _load(self, model: Any) -> None:
        with torch.no_grad():
            for name, parameter in model.named_parameters():
                parameter.copy_(
                    self._weights[name] if name in self._weights else self._drawn(name, parameter)
                )

    def weights(self) -> Mapping[str, torch.Tensor]:
        return self._weights

    @cached_property
    def _weights(self) -> dict[str, torch.Tensor]:
        """A tied head is there under both names, so that one which a framework unties starts as a copy."""
        named = self._small_outline.named_parameters
        drawn = {parameter: self._drawn(name, parameter) for name, parameter in named()}
        return {name: drawn[parameter] for name, parameter in named(remove_duplicate=False)}

    def _drawn(self, name: str, like: torch.Tensor) -> torch.Tensor:
        tensor = torch.empty(like.shape, device="cpu")
        for role, part in self.shared(name, tensor).items():
            part.copy_(shared_weight(role, tuple(part.shape)))
        return tensor

    def shared(self, name: str, tensor: torch.Tensor) -> dict[str, torch.Tensor]:
        return self._roles.split(name, tensor)

    def batch(self, indices: list[int]) -> dict[str, torch.Tensor]:
        has_order = "next_sentence.weight" in self._shapes
        return own_batch(indices, ragged=self.ragged, masked=self._config.is_masked, has_order=has_order)

    def loss_fn(self, logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        if self._config.is_masked:
            return nn.functional.cross_entropy(logits.float().flatten(0, 1), labels.flatten())
        return super().loss_fn(logits, labels)

    def sequential(self, model: Any, at_least: int = 0) -> nn.Sequential:
        tables = [*self._roles.modules(model, "embedding"), *self._roles.modules(model, "positions")]
        norms = self._roles.modules(model, "final_norm")
        unable = CannotRun(f"cfgx cannot cut a {type(model).__name__} into the stages of a pipeline")
        plain_positions = all(type(table) is nn.Embedding for table in tables[1:])
        if not tables or not plain_positions or self._config.is_masked:
            raise unable
        drops = [each for each in model.base_model.children() if isinstance(each, nn.Dropout)]
        first = tables[0] if len(tables) + len(drops) == 1 else Embeddings(tables, drops)
        tokens = self.batch(LOGITS_SAMPLES[:1])["input_ids"]
        calls: list[tuple[Any, Any]] = []
        hooks = [
            layer.register_forward_pre_hook(
                lambda _, args, kwargs: calls.append((args, kwargs)), with_kwargs=True
            )
            for layer in _layers(model)
        ]
        with torch.no_grad():
            logits = model.eval()(input_ids=tokens).logits
            for hook in hooks:
                hook.remove()
            blocks = [Block(layer, *call) for layer, call in zip(_layers(model), calls, strict=True)]
            ends = [*norms, self.head(model)]
            if not torch.allclose(nn.Sequential(first, *blocks, *ends)(tokens), logits, atol=1e-5):
                raise unable
        model.train()
        blocks += [copy.deepcopy(blocks[0]) for _ in range(at_least - len(blocks))]
        return nn.Sequential(first, *blocks, *ends).train()

    def mlps(self, model: Any) -> list[Any]:
        return [getattr(layer, _mlp_name(layer)) for layer in _layers(model)]

    def report(self, observed: Observed) -> None:
        if self._spreads is None:
            raise RuntimeError("the driver never handed the model over")
        observed.spreads, observed.dropout = self._spreads, self.dropout.rates
        observed.decay = {
            role: decay
            for name, decay in observed.decay.items()
            for role in self.shared(name, self._weights[name])
        }

    def describe(self, model: Any) -> ModelReport:
        """`model` is a small one, to which the job's own code has made its additions."""
        self._load(model)
        inputs = {key: value for key, value in self.batch(LOGITS_SAMPLES).items() if "label" not in key}
        with torch.no_grad():
            output = model.eval()(**inputs)
        heads = ("logits", "prediction_logits", "seq_relationship_logits")
        logits = torch.cat([output[name].flatten() for name in heads if name in output])
        report = ModelReport(shapes=self._shapes, traits=self._traits(), hints=self._hints())
        report.logits, report.tensors = pack(logits.tolist()), len(self._roles.shapes(model))
        report.config = json.loads(self._small.to_json_string(use_diff=False))
        rotary = next((each for each in self._outline.modules() if hasattr(each, "inv_freq")), None)
        if rotary is not None:
            report.frequencies = type(rotary)(config=self._config.full).inv_freq.tolist()
        report.balances = bool(self._config.get("output_router_logits") and self.experts)
        return report

    def _traits(self) -> dict[str, Any]:
        config, get = self._config, self._config.get
        norms = [each for each in self._outline.modules() if "Norm" in type(each).__name__]
        norm = norms[-1] if norms else None  # those inside latent attention have an epsilon of their own
        return config.sizes.traits(config.is_latent) | {
            "objective.kind": "masked-lm" if config.is_masked else "next-token",
            "model.layers": len(self._routed),
            "model.sequence": get("training_sequence_length"),
            "model.vocab": get("vocab_size") if config.states_vocabulary else None,
            "model.norm_eps": getattr(norm, "variance_epsilon", getattr(norm, "eps", None)),
            **shrinking.window_traits(get("sliding_window"), self._windowed),
        }

    def _hints(self) -> dict[str, Any]:
        get = self._config.get
        activation = get("hidden_activation", "hidden_act", "activation_function")
        scores_by_sigmoid = self._config.full.model_type == "deepseek_v3"
        return {
            "model.activation": _ACTIVATIONS.get(activation, activation),
            "model.parallel_residual": get("use_parallel_residual", default=False),
            "model.router": "sigmoid" if scores_by_sigmoid else "softmax",
            "model.router_normalized": get("norm_topk_prob", default=True),
            "model.router_scale": get("routed_scaling_factor", default=1.0),
            "model.router_bias_rate": 0.0,
        }


def _layers(model: Any) -> nn.ModuleList:
    return next(each for each in model.modules() if isinstance(each, nn.ModuleList))


def _mlp_name(layer: Any) -> str:
    names = ("mlp", "block_sparse_moe", "feed_forward", "intermediate", "fc1")
    return next(name for name in names if hasattr(layer, name))


class Embeddings(nn.Module):
    """The tables of tokens and of positions, and the dropout after them."""

    def __init__(self, tables: list[nn.Module], drops: list[nn.Module]) -> None:
        super().__init__()
        self.tables, self.drops = nn.ModuleList(tables), nn.Sequential(*drops)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        positions = torch.arange(tokens.shape[1], device=tokens.device)
        return self.drops(
            sum(table(ids) for table, ids in zip(self.tables, (tokens, positions), strict=False))
        )


class Block(nn.Module):
    """A layer from hidden states to hidden states, with the mask and positions that its class gave it."""

    def __init__(self, layer: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        super().__init__()
        self.layer = layer
        self._args = args[1:]
        self._kwargs = {key: value for key, value in kwargs.items() if key != "hidden_states"}

    def forward(self, hidden: torch.Tensor) -> torch.Tensor:
        def placed(value: Any) -> Any:
            if isinstance(value, tuple):
                return tuple(map(placed, value))
            if not isinstance(value, torch.Tensor):
                return value
            if value.is_floating_point():
                value = value.clamp(min=torch.finfo(hidden.dtype).min).to(hidden.dtype)
            return value.to(hidden.device)

        output = self.layer(hidden, *placed(self._args), **{k: placed(v) for k, v in self._kwargs.items()})
        return output[0] if isinstance(output, tuple) else output
