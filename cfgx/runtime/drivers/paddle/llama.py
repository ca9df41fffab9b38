"""The tiny Llama in Paddle, under Hugging Face's names, for the static graph and the dynamic one."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import paddle
from paddle.nn import functional

from ..protocol import pack
from ..tiny_data import (
    HEADS,
    HIDDEN,
    LAYERS,
    NORM_EPS,
    ROPE_BASE,
    SEQUENCE,
    VOCABULARY,
    sample,
    shapes,
    values,
)
from ..trace import Trace

_HEAD = HIDDEN // HEADS


def initial() -> dict[str, Any]:
    return {name: np.array(values()[name], "float32").reshape(shape) for name, shape in shapes().items()}


def tokens(indices: Iterable[int]) -> Any:
    return np.array([sample(index) for index in indices], "int64")


class Llama(paddle.nn.Layer):
    """Called with token ids, it gives the mean loss."""

    def __init__(self, recompute: bool = False) -> None:
        super().__init__()
        self.recompute = recompute
        self.layer_runs = 0
        for name, weight in initial().items():
            *path, leaf = name.split(".")
            holder: Any = self
            for part in path:
                holder = holder._sub_layers.get(part) or holder.add_sublayer(part, paddle.nn.Layer())
            start = paddle.nn.initializer.Assign(weight)
            holder.add_parameter(leaf, holder.create_parameter(weight.shape, default_initializer=start))

    def forward(self, input_ids: Any) -> Any:
        hidden = functional.embedding(input_ids, self.model.embed_tokens.weight)
        for index in range(LAYERS):
            if self.recompute:
                recompute = paddle.distributed.fleet.utils.recompute
                hidden = recompute(self._block, hidden, index, preserve_rng_state=False)
            else:
                hidden = self._block(hidden, index)
        logits = paddle.matmul(_norm(hidden, self.model.norm), self.lm_head.weight, transpose_y=True)
        return functional.cross_entropy(
            logits[:, :-1].reshape([-1, VOCABULARY]), input_ids[:, 1:].reshape([-1])
        )

    def _block(self, hidden: Any, index: int) -> Any:
        self.layer_runs += 1
        layer = self.model.layers._sub_layers[str(index)]
        hidden = hidden + _attend(_norm(hidden, layer.input_layernorm), layer.self_attn)
        normed, mlp = _norm(hidden, layer.post_attention_layernorm), layer.mlp
        gated = functional.silu(_linear(normed, mlp.gate_proj)) * _linear(normed, mlp.up_proj)
        return hidden + _linear(gated, mlp.down_proj)


def _linear(inputs: Any, holder: Any) -> Any:
    return paddle.matmul(inputs, holder.weight, transpose_y=True) + holder.bias


def _norm(inputs: Any, holder: Any) -> Any:
    return inputs * paddle.rsqrt(paddle.mean(inputs * inputs, -1, keepdim=True) + NORM_EPS) * holder.weight


def _constant(array: Any) -> Any:
    tensor = paddle.assign(array.astype("float32"))
    tensor.stop_gradient = True
    return tensor


def _rotated(heads: Any) -> Any:
    angles = np.tile(np.outer(np.arange(SEQUENCE), float(ROPE_BASE) ** (-np.arange(0, _HEAD, 2) / _HEAD)), 2)
    first, second = paddle.split(heads, 2, axis=-1)
    return heads * _constant(np.cos(angles)) + paddle.concat([-second, first], -1) * _constant(np.sin(angles))


def _attend(inputs: Any, attention: Any) -> Any:
    query, key, value = (
        _linear(inputs, holder).reshape([-1, SEQUENCE, HEADS, _HEAD]).transpose([0, 2, 1, 3])
        for holder in (attention.q_proj, attention.k_proj, attention.v_proj)
    )
    scores = paddle.matmul(_rotated(query), _rotated(key), transpose_y=True) * _HEAD**-0.5
    shares = functional.softmax(scores + _constant(np.triu(np.full((SEQUENCE, SEQUENCE), -1e30), 1)))
    mixed = paddle.matmul(shares, value).transpose([0, 2, 1, 3]).reshape([-1, SEQUENCE, HIDDEN])
    return _linear(mixed, attention.o_proj)


class Recorder:
    """Adds each optimizer step to the trace."""

    def __init__(self, run: Trace) -> None:
        self.run = run
        self._weights = initial()

    def step(
        self, rate: float, losses: list[float], gradients: Iterable[Any], weights: Mapping[str, Any]
    ) -> None:
        now = {name: np.array(weight) for name, weight in weights.items()}
        changes = {name: pack((now[name] - self._weights[name]).ravel().tolist()) for name in now}
        norm = sum(float(np.square(np.asarray(each, "float64")).sum()) for each in gradients) ** 0.5
        self._weights = now
        self.run.close_step(rate, sum(losses) / len(losses), norm, changes)

    def observe(self, model: Llama, optimizer: Any, passes: int | None) -> None:
        """`passes` is the number of forward passes; None in a static graph, which runs no Python."""
        decays = optimizer._apply_decay_param_fun
        self.run.observed.decay = {
            name: optimizer._weight_decay if decays(parameter.name) else 0.0
            for name, parameter in model.named_parameters()
        }
        if passes is not None:
            self.run.observed.recompute = "full" if model.layer_runs > passes * LAYERS else "none"
