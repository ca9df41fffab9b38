"""Megatron's own `pretrain()` on its own GPT."""

import contextlib
import itertools
import os
from functools import partial

import torch
from megatron.core.enums import ModelType
from megatron.training import initialize, training
from megatron.training.callbacks import Callback

from cfgx.runtime.drivers import megatron as driver
from cfgx.runtime.drivers.megatron import cluster, job

from .census import Census, state_of
from .torch_engine import backend, device_of

PLAIN = """
    --no-gradient-accumulation-fusion --no-persist-layer-norm
    --no-masked-softmax-fusion --no-bias-dropout-fusion --no-rope-fusion
    --eval-iters 0 --no-one-logger --rerun-mode disabled
"""


def prepare(device):
    driver.prepare(device)
    if device == "cuda":
        return
    new_empty = torch.Tensor.new_empty  # the experts' dispatcher names a GPU here
    torch.Tensor.new_empty = lambda self, *args, device=None, **kwargs: new_empty(self, *args, **kwargs)
    exchange = torch.distributed.all_to_all_single

    def with_lists(*args, **kwargs):
        """The dispatcher turns its sizes into plain numbers only as it fetches them from a GPU."""
        sizes = {name: [*map(int, value)] for name, value in kwargs.items() if torch.is_tensor(value)}
        return exchange(*args, **kwargs | sizes)

    torch.distributed.all_to_all_single = with_lists


def _wrappers(optimizer):
    return [
        each for each in getattr(optimizer, "chained_optimizers", [optimizer]) if not each.is_stub_optimizer
    ]


def _on_host(optimizer):
    for wrapper in _wrappers(optimizer):
        for host in getattr(wrapper.optimizer, "cpu_optimizers", ()):
            yield from state_of(host)
        yield from getattr(wrapper.optimizer, "cpu_copy_map_grad", {}).values()


class Counting(Callback):
    def __init__(self):
        self.census = Census(lambda: _on_host(self._optimizer))

    def on_train_start(self, context):
        self._optimizer, step = context.optimizer, context.optimizer.step
        sizes = [p.numel() for chunk in context.model for p in chunk.parameters()]
        self.census.result["parameters"] = sum(sizes)
        for wrapper in _wrappers(context.optimizer):
            self.census.watch_update(wrapper.optimizer)
        context.optimizer.step = lambda *args, **kwargs: (self.census.take("passes"), step(*args, **kwargs))[
            1
        ]

    def on_train_step_end(self, context):
        self.census.counting = True


def _forward_step(case, census, batches, model):
    tokens = next(batches).to(device_of(case))
    inputs, labels = tokens[:, :-1].contiguous(), tokens[:, 1:].contiguous()
    positions = torch.arange(inputs.shape[1], device=tokens.device).expand_as(inputs)
    with census.saving(model) if case["kind"] == "activations" else contextlib.nullcontext():
        return model(inputs, positions, None, labels=labels), _loss


def _loss(token_losses):
    total = token_losses.float().sum()
    count = torch.tensor(token_losses.numel(), dtype=torch.int, device=total.device)
    return total, count, {"lm loss": torch.stack([total.detach().clone(), count.float()])}


def measure(case):
    if "--use-megatron-fsdp" not in case["flags"]:
        os.environ[cluster.CONNECTIONS] = "1"
    config = job.configure([*case["flags"], *PLAIN.split(), "--distributed-backend", backend(case)]).config
    config.ddp.gradient_reduce_div_fusion = False  # gloo cannot scale while it sums
    initialize._compile_dependencies = lambda: None
    counting, tokens = Counting(), torch.randint(100, (case["micro"], case["sequence"] + 1))
    training.pretrain(
        config,
        None,
        ModelType.encoder_or_decoder,
        partial(_forward_step, case, counting.census),
        callbacks=[counting],
        next_train_iterator=lambda _, current: current or itertools.repeat(tokens),
    )
    return counting.census.result
