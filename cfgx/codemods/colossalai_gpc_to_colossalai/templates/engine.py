"""The legacy engine's calls, on Booster."""

import contextlib
from types import SimpleNamespace

import torch
from colossalai.utils import get_current_device

from .boosting import ConfiguredBooster, job_config


def to_device(value):
    if isinstance(value, dict):
        return {key: to_device(each) for key, each in value.items()}
    return value.to(get_current_device()) if torch.is_tensor(value) else value


def call_with(function, *parts):
    """A tensor is one argument, a sequence is several, and a dict holds keywords."""
    positional, named = [], {}
    for part in parts:
        if isinstance(part, dict):
            named.update(part)
        else:
            positional += [part] if torch.is_tensor(part) else part
    return function(*positional, **named)


class Engine:
    """A boosted model, optimizer and criterion, with the methods of gpc's engine."""

    uses_pipeline = False

    def __init__(self, booster, model, optimizer, criterion):
        self.booster, self.optimizer, self.criterion = booster, optimizer, criterion
        # Without Booster's own wrapper, the keys of state_dict() are those of older checkpoints.
        self.model = model if booster.is_sharded else model.module
        self.schedule = SimpleNamespace(data_process_func=None, batch_size=None)
        self.training = True

    def __getattr__(self, name):
        raise AttributeError(f"the engine has no `{name}` on Booster; add it to Engine in {__file__}")

    def __call__(self, *args, **kwargs):
        return self.model(*args, **kwargs)

    def train(self):
        self.training = True
        self.model.train()

    def eval(self):
        self.training = False
        self.model.eval()

    def zero_grad(self):
        self.optimizer.zero_grad()

    def backward(self, loss):
        self.booster.backward(loss, self.optimizer)

    def step(self):
        return self.optimizer.step()

    def execute_schedule(self, data_iter, forward_only=False, return_loss=True, return_output_label=True):
        """Forward and backward for the next batch. Returns the output, the label and the loss."""
        batch = next(data_iter)
        batch = [to_device(part) for part in batch] if isinstance(batch, (list, tuple)) else to_device(batch)
        first = batch
        while isinstance(first, (list, tuple, dict)):
            first = next(iter(first.values() if isinstance(first, dict) else first))
        self.schedule.batch_size = len(first)
        process = self.schedule.data_process_func
        data, label = process(batch) if process else batch
        with torch.no_grad() if forward_only else contextlib.nullcontext():
            output = call_with(self, data)
            loss = call_with(self.criterion, output, label) if return_loss else None
        if not forward_only:
            self.backward(loss)
        return (output, label, loss) if return_output_label else (None, None, loss)


def initialize(
    model,
    optimizer,
    criterion=None,
    train_dataloader=None,
    test_dataloader=None,
    lr_scheduler=None,
    ophooks=None,
    verbose=True,
):
    """Boosts the job as `job_config` says. Returns the engine, both loaders and the scheduler."""
    if ophooks:
        raise NotImplementedError("Booster has no operator hooks")
    booster = ConfiguredBooster(job_config)
    model, optimizer, criterion, train_dataloader, lr_scheduler = booster.boost(
        model, optimizer, criterion, train_dataloader, lr_scheduler
    )
    return Engine(booster, model, optimizer, criterion), train_dataloader, test_dataloader, lr_scheduler
