"""The model that a task trains: the job's own, shrunk, or the stand-in Llama. Drivers ask `current()`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch import nn

from . import tiny
from .dropout import DropoutWatch
from .protocol import Observed


class Trainee:
    """The stand-in Llama. `own_model.OwnModel` answers the same questions for a job's own config.json."""

    is_own = False
    layers, hidden, vocab = tiny.LAYERS, tiny.HIDDEN, tiny.VOCABULARY
    experts = 0

    def __init__(self, ragged: bool = False) -> None:
        self.ragged = ragged
        self.dropout = DropoutWatch(self.hidden)

    def model(self, build: Callable[[Any], Any] | None = None) -> Any:
        """A Transformers model on the CPU, in fp32 and in training mode. It must pass `hand_over`.

        `build` is the job's own function from a config to a new model, if it has one.
        """
        return tiny.model()

    def fitting_model(self, tensor: int = 1, layers: int = 0, experts: int = 0) -> Any:
        """For the full-size stage: with random weights, and large enough for these parallel sizes."""
        return tiny.fitting_model(tensor, layers, experts)

    def save(self, folder: Path) -> None:
        """The model's config.json and weights, as Transformers loads them."""
        self.model().save_pretrained(folder)

    def hand_over(self, model: Any) -> None:
        """Give `model` the shared weights, once the job's own code has changed it, before it is wrapped."""
        model.load_state_dict(self.weights())

    @contextmanager
    def handing_over(self, model: Any, *places: tuple[Any, str]) -> Iterator[None]:
        """Call `hand_over` just before the first call of any of `places`, each an owner and a function."""
        waiting = [model]

        def after_hand_over(function: Any) -> Any:
            @functools.wraps(function)
            def call(*args: Any, **kwargs: Any) -> Any:
                if waiting:
                    self.hand_over(waiting.pop())
                return function(*args, **kwargs)

            return call

        patches = [
            mock.patch.object(owner, name, after_hand_over(getattr(owner, name))) for owner, name in places
        ]
        for patch in patches:
            patch.start()
        try:
            yield
        finally:
            for patch in patches:
                patch.stop()
        if waiting:
            raise RuntimeError("the job's setup never gave the model to its framework")

    def weights(self) -> Mapping[str, torch.Tensor]:
        """The shared initial weights, by the names of `names`; not to be changed in place."""
        return tiny.weights()

    def names(self, model: Any) -> dict[Any, str]:
        """Each parameter object's name in its class. Take it before a framework wraps the model."""
        return tiny.names(model)

    def shared(self, name: str, tensor: torch.Tensor) -> dict[str, torch.Tensor]:
        """A whole parameter as views, under the names by which the two sides' traces are compared."""
        return {name: tensor}

    def batch(self, indices: list[int]) -> dict[str, torch.Tensor]:
        """The keyword arguments with which the model returns its loss on these samples."""
        return tiny.batch(indices, self.ragged)

    def loss_fn(self, logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        """The class's own loss, for the end of `sequential`."""
        return tiny.loss_fn(logits, labels)

    def sequential(self, model: Any, at_least: int = 0) -> nn.Sequential:
        """The model's own modules in a row, from input_ids to logits. Each layer is in a `tiny.Block`."""
        return tiny.sequential(model, at_least)

    def mlps(self, model: Any) -> list[Any]:
        """One module in each layer that only the recomputation of whole layers runs again."""
        return [layer.mlp for layer in model.model.layers]

    def head(self, model: Any) -> Any:
        """The linear layer that gives the logits."""
        return model.get_output_embeddings()

    def report(self, observed: Observed) -> None:
        """Add what was seen of the model, after the last step."""


_current: list[Trainee] = []


def current() -> Trainee:
    return _current[-1] if _current else Trainee()


def use(trainee: Trainee) -> None:
    _current[:] = [trainee]
