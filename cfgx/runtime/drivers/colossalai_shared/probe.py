"""Looks into an optimizer for its settings, weights and gradients, and trains while it does."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import torch

from .. import clients
from ..protocol import CannotRun, Facts, Observed
from ..recording import RankRun
from .optimizers import layers_of, loss_scale, lower_loss_scale
from .shards import Form, Piece, piece, record

DTYPES = {torch.float32: "fp32", torch.float16: "fp16", torch.bfloat16: "bf16"}


def real_limit(limit: float) -> float:
    """A limit that no norm reaches is how a written job says "measure, but do not clip"."""
    return float(limit) if limit < 1e20 else 0.0


def after(owner: Any, method: str, look: Callable[[], object]) -> None:
    """Call `look` each time that `owner.method` has returned."""
    original = getattr(owner, method)

    def watched(*args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        look()
        return result

    setattr(owner, method, watched)


def before(owner: Any, method: str, look: Callable[[], object]) -> None:
    original = getattr(owner, method)

    def watched(*args: Any, **kwargs: Any) -> Any:
        look()
        return original(*args, **kwargs)

    setattr(owner, method, watched)


class AutocastWatch:
    """Sees the type that a model computes in, which under autocast is not that of its weights."""

    def __init__(self, head: Any) -> None:
        self.dtype: str | None = None
        head.register_forward_hook(self._look)

    def _look(self, module: Any, inputs: Any, output: Any) -> None:
        self.dtype = DTYPES[output.dtype]


class OptimizerProbe:
    """For an optimizer that updates the model's own parameters: DDP's, with or without torch's AMP."""

    has_masters = False  # then the script's own clipping finds no gradients

    def __init__(self, optimizer: Any, names: dict[int, str]) -> None:
        self.optimizer = optimizer
        self.inner = layers_of(optimizer)[-1]
        self.names = names  # by the id of a model's parameter
        self.forms: dict[str, Form] = {}  # by name, where it is not plain
        self.autocast: AutocastWatch | None = None
        self.gradients: list[Piece] = []
        self.observed = Observed(stage=0, offload_optimizer=False, offload_parameters=False)

    @property
    def scaler(self) -> Any:
        return getattr(self.optimizer, "scaler", None)

    @property
    def dtype(self) -> str:
        if isinstance(self.scaler, torch.amp.GradScaler):
            return "fp16"
        if self.autocast and self.autocast.dtype:
            return self.autocast.dtype
        return DTYPES[self.locate(next(self.held()))[0].dtype]

    def describe(self, facts: Facts) -> None:
        facts.dtype = self.dtype
        facts.clip_norm = real_limit(getattr(self.optimizer, "max_norm", 0.0))

    def watch(self) -> None:
        """From now on, keep each step's gradients and fill in `observed`."""
        after(self.optimizer, "backward", self.keep_gradients)

    def held(self) -> Iterator[Any]:
        """The tensors that the optimizer updates on this rank."""
        return (tensor for group in self.inner.param_groups for tensor in group["params"])

    def locate(self, tensor: Any) -> tuple[Any, int]:
        """The model's parameter that a held tensor stands for, and where in it the tensor starts."""
        return tensor, 0

    def weights(self) -> list[Piece]:
        return [self._piece(tensor, self._weight(tensor)) for tensor in self.held()]

    def keep_gradients(self) -> None:
        scale = loss_scale(self.scaler)
        self.gradients = [self._piece(t, t.grad, scale) for t in self.held() if t.grad is not None]

    def decay(self) -> dict[str, float]:
        return {
            self.names[id(self.locate(tensor)[0])]: float(group.get("weight_decay", 0.0))
            for group in self.inner.param_groups
            for tensor in group["params"]
        }

    def _weight(self, tensor: Any) -> Any:
        return tensor

    def _piece(self, tensor: Any, values: Any, divisor: float = 1.0) -> Piece:
        parameter, start = self.locate(tensor)
        name = self.names[id(parameter)]
        return piece(name, parameter.shape, start, values, divisor)._replace(
            form=self.forms.get(name, "plain")
        )


def train(
    run: RankRun,
    step: Callable[[Any, Any], float | None],
    state: Any,
    probe: OptimizerProbe,
    size: int | None,
    part: int,
) -> None:
    """Run the miniature's steps on batches of `size`, as tensor rank `part`, and record what `probe` sees."""
    probe.watch()
    lower_loss_scale(probe.scaler, run.mini.loss_scale)
    batches = run.batches(state.data_rank, state.data_size, size)
    rates: list[float] = []  # the last is the one that the update used, if there was an update
    probe.inner.register_step_pre_hook(lambda *_: rates.append(clients.rate(probe.inner)))
    for _ in range(run.mini.steps):
        probe.gradients = []
        rates.append(clients.rate(probe.inner))
        loss = step(state, batches)
        record(run, rates[-1], loss, probe.weights(), probe.gradients, part)
    if probe.dtype != run.mini.dtype:
        raise CannotRun(f"the job cannot be made to run in {run.mini.dtype}: it ran in {probe.dtype}")
    run.observed = probe.observed
    run.observed.decay = probe.decay()
