"""Records, inside a user's own process, the loss and rates of each update and how the weights moved.

The weights are read from the innermost optimizer, so they may be flat shards with padding. They are therefore
summed up in a way that no layout affects: each element's movement is projected on waves of its first value.
"""

import atexit
import functools
import importlib
import importlib.util
import json
import os

import torch

WAVES = 16


class _Record:
    """What this process has done so far."""

    forward_hook: "torch.utils.hooks.RemovableHandle"

    def __init__(self):
        self.stepping = None  # None before the first backward pass
        self.updates = []
        self.loss = None
        self.depth = 0
        self.divisor = 1
        self.half = False
        self.weights = {}
        self.pid = None


_record = _Record()


def attach(package):
    """Watch a package that has just been imported."""
    if package == "torch":
        from torch.optim import optimizer

        optimizer.register_optimizer_step_pre_hook(_before_step)
        optimizer.register_optimizer_step_post_hook(_after_step)
        _watch(torch.Tensor, lambda loss, *_, **__: loss / _record.divisor)
        _watch(torch.autograd, lambda tensors, *_, **__: tensors)
        _record.forward_hook = torch.nn.modules.module.register_module_forward_pre_hook(_note_precision)
        atexit.register(finish)
    elif package == "deepspeed":
        engine = importlib.import_module("deepspeed.runtime.engine").DeepSpeedEngine
        _watch(engine, _engine_loss)
        _note_accumulation(engine)
    elif package == "colossalai":
        for name in ("colossalai.booster:Booster", "colossalai.interface:OptimizerWrapper"):
            module, _, cls = name.partition(":")
            if importlib.util.find_spec(module):
                for each in _with_subclasses(getattr(importlib.import_module(module), cls)):
                    _watch(each, lambda _, loss, *__, **___: loss)


def _with_subclasses(cls):
    return {cls}.union(*map(_with_subclasses, cls.__subclasses__()))


def _note_accumulation(cls):
    """An engine also divides the gradient of a plain `loss.backward()`."""
    forward = cls.forward

    @functools.wraps(forward)
    def noted(engine, *args, **kwargs):
        if torch.is_grad_enabled():
            _record.divisor = engine.gradient_accumulation_steps()
        return forward(engine, *args, **kwargs)

    cls.forward = noted


def _engine_loss(engine, loss, *_, scale_wrt_gas=True, **__):
    return loss / engine.gradient_accumulation_steps() if scale_wrt_gas else loss


def _watch(cls, unscaled):
    """Of nested backward calls the outermost counts, since it sees the loss before any loss scale."""
    backward = vars(cls).get("backward")
    if backward is None:
        return

    @functools.wraps(backward)
    def watched(*args, **kwargs):
        if _record.depth == 0:
            loss = unscaled(*args, **kwargs)
            if torch.is_tensor(loss) and loss.numel() == 1:
                _record.loss = (_record.loss or 0.0) + float(loss.detach())
            _record.forward_hook.remove()
            _record.stepping = False
        _record.depth += 1
        try:
            return backward(*args, **kwargs)
        finally:
            _record.depth -= 1

    cls.backward = watched


def _note_precision(module, _):
    narrow = any(each.dtype in (torch.float16, torch.bfloat16) for each in module.parameters(recurse=False))
    _record.half |= narrow or torch.is_autocast_enabled() or torch.is_autocast_cpu_enabled()


def _tensors(optimizer):
    return [each for group in optimizer.param_groups for each in group["params"] if each.numel()]


def _copy(tensor):
    return tensor.detach().to("cpu", torch.float32, copy=True).flatten()


def _before_step(optimizer, *_):
    # A framework may step once while it sets up, and once for each group within one update.
    if _record.stepping is None:
        return
    if not _record.stepping:
        _record.updates.append({"loss": _record.loss, "rates": []})
        _record.loss, _record.stepping, _record.pid = None, True, os.getpid()
    rates = _record.updates[-1]["rates"]
    rates[:] = sorted({*rates, *(float(group["lr"]) for group in optimizer.param_groups if group["params"])})
    for tensor in _tensors(optimizer):
        if id(tensor) not in _record.weights:
            _record.weights[id(tensor)] = [tensor, _copy(tensor), None]


def _after_step(optimizer, *_):
    for tensor in _tensors(optimizer):
        if id(tensor) in _record.weights:
            _record.weights[id(tensor)][2] = _copy(tensor)


def _sketch():
    """Sums that add up over shards. A 16-bit run may have rounded its first values either way."""
    sketch, waves = {"moved": 0.0, "size": 0.0}, [[0.0] * WAVES, [0.0] * WAVES]
    for _, first, last in _record.weights.values():
        if last is None or last.shape != first.shape:
            continue
        moved = (last - first).double()
        sketch["moved"] += float(moved.square().sum())
        sketch["size"] += float(last.double().square().sum())
        for sums, rounded in zip(waves, (first, first.half())):  # noqa: B905
            key = rounded.bfloat16().view(torch.int16).double()
            for wave in range(WAVES):
                sums[wave] += float(moved @ torch.sin(key * (2 + wave) ** 0.5 * 1000 + wave + 1)) * 2**0.5
    return {**sketch, "waves": waves}


def finish():
    if _record.pid != os.getpid():
        return
    rank = int(os.environ.get("RANK", 0))
    device = "cuda" if torch.cuda.is_available() and torch.cuda.is_initialized() else "cpu"
    record = {"rank": rank, "device": device, "half": _record.half, "updates": _record.updates, **_sketch()}
    with open(os.path.join(os.environ["CFGX_RUN_FOLDER"], f"{rank}-{os.getpid()}.json"), "w") as stream:
        json.dump(record, stream)
