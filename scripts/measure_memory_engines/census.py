"""Counting the bytes of distinct tensor storages. Nothing here knows what cfgx expects."""

import contextlib
import gc
import inspect
import warnings
import weakref

import torch
from torch.distributed.tensor import DTensor


def storages(things):
    """Address to size, for the tensors among `things` and their gradients."""
    found = {}
    with warnings.catch_warnings(action="ignore"), torch._C.DisableTorchFunction():
        for thing in things:
            for tensor in (thing, thing.grad) if issubclass(type(thing), torch.Tensor) else ():
                if tensor is not None and not tensor.is_meta:
                    storage = (
                        tensor._local_tensor if isinstance(tensor, DTensor) else tensor
                    ).untyped_storage()
                    found[storage.data_ptr()] = storage.nbytes()
    return found


def referred_to():
    """What a live Python object or a running function refers to.

    A tensor that only gloo holds is left out: its thread lets go of a collective's buffer some time after the
    call has returned, so whether that is still alive is a matter of scheduling.
    """
    gc.collect()
    found, frame = gc.get_referents(*gc.get_objects()), inspect.currentframe().f_back
    while frame is not None:
        found += frame.f_locals.values()
        frame = frame.f_back
    return {id(thing): thing for thing in found if issubclass(type(thing), torch.Tensor)}.values()


def state_of(optimizer, parameters=None):
    """The parameters that an optimizer steps, with their moments."""
    held = list(optimizer.state) if parameters is None else parameters
    return [*held, *(value for each in held for value in optimizer.state.get(each, {}).values())]


class Census:
    """The most that a rank holds after a backward pass, and as its optimizer has stepped.

    Every tensor that the process refers to counts. Without a GPU, `on_host()` gives those kept for the host.
    """

    def __init__(self, on_host=tuple, unseen=int):
        self._on_host, self._unseen = on_host, unseen
        self.counting = False
        self.result = {"passes": 0, "update": 0, "host": 0, "saved": 0}

    def take(self, moment):
        if not self.counting:
            return
        if torch.cuda.is_initialized():
            host = storages(tensor for tensor in referred_to() if not tensor.is_cuda)
            self.result["allocator"] = torch.cuda.max_memory_allocated()
        else:
            host = storages(self._on_host())
        device = sum(size for at, size in storages(referred_to()).items() if at not in host)
        for key, size in ((moment, device + self._unseen()), ("host", sum(host.values()))):
            self.result[key] = max(self.result[key], size)

    def watch_update(self, optimizer):
        step = optimizer.step

        def counted(*args, **kwargs):
            result = step(*args, **kwargs)
            self.take("update")
            return result

        optimizer.step = counted

    def train(self, accumulation, backward, update):
        """Two steps, since the moments exist only from the end of the first."""
        for self.counting in (False, True):
            for index in range(accumulation):
                backward(index == accumulation - 1)
                self.take("passes")
            update()
        return self.result

    @contextlib.contextmanager
    def saving(self, model):
        """Count what autograd still keeps for the backward pass once the block has run."""
        kept = []

        def pack(tensor):
            kept.append(weakref.ref(tensor := tensor.detach()))
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor):
            yield
        weights = storages(model.parameters())
        saved = storages(reference() for reference in kept)
        self.result["saved"] = sum(size for at, size in saved.items() if at not in weights)


def ddp_buckets(model):
    """The buckets of torch's DDP, which only its C++ side refers to."""
    wrappers = [
        each for each in model.modules() if isinstance(each, torch.nn.parallel.DistributedDataParallel)
    ]
    buckets = [bucket for each in wrappers for bucket in each.reducer._get_zeros_like_grad_buckets()]
    return sum(bucket.buffer().nbytes for bucket in buckets)
