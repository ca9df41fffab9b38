"""The distributed optimizer's flat buffers, which hold no names.

A buffer has the parameters of one rank's part of the model in reverse order, each at a multiple of 64
elements in its bucket. The gaps hold anything. Each master that is found is held against the saved weight.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from math import prod
from typing import Any, NamedTuple

from cfgx.base.findings import CfgxError

from ... import tensors
from ...errors import mismatch
from ...state import LazyTensor
from .saved import Saved, Slots
from .shares import is_master_of

_ALIGNMENT = 64


class Buffer(NamedTuple):
    buckets: list[Slots]
    is_coalesced: bool = False
    """Whether its buckets were joined into one, so that any parameter may be the start of another."""

    @property
    def size(self) -> int:
        return sum(bucket["master"].shape[0] for bucket in self.buckets)


def coalesced_buffers(saved: Saved, state: Mapping[Any, Any]) -> list[Buffer]:
    """From what one data-parallel rank gathered, as in `distrib_optim.pt`."""
    if not state.get("buckets_coalesced"):
        raise saved.unreadable("its distributed optimizer was saved before Megatron joined the buckets")
    found = [flat for key, by_dtype in state.items() if isinstance(key, int) for flat in by_dtype.values()]
    return [
        Buffer([{saved.slot(key): each for key, each in flat.items() if isinstance(each, LazyTensor)}], True)
        for flat in found
    ]


def room_for(weights: Iterable[LazyTensor]) -> int:
    """The most elements that a buffer of these can have."""
    return sum(_aligned(prod(weight.shape)) for weight in weights)


def decode(
    saved: Saved, buffer: Buffer, weights: Sequence[tuple[str, LazyTensor]]
) -> Iterator[tuple[str, Slots]]:
    """`weights` are the rank's own parts, in the model's order."""
    saved.is_nameless, buckets = True, iter(buffer.buckets)
    bucket, start, end = next(buckets), 0, 0  # where the bucket starts and the last parameter ends
    for name, weight in reversed(weights):
        at = start + _aligned(end - start)
        if at >= bucket["master"].shape[0] and not buffer.is_coalesced:
            bucket, at = next(buckets, {}), 0
        if not _holds(bucket, at, weight):
            if not (buffer.is_coalesced and _holds(bucket, end, weight)):
                raise _misplaced(saved, f"the optimizer's buffer does not hold the saved weights of {name}")
            start = at = end
        end = at + prod(weight.shape)
        yield name, {slot: tensors.stretch(flat, at, weight.shape) for slot, flat in bucket.items()}
    if next(buckets, None) or bucket["master"].shape[0] > start + _aligned(end - start):
        raise _misplaced(saved, "the optimizer's buffer holds more than the model's parameters")


def _holds(bucket: Slots, at: int, weight: LazyTensor) -> bool:
    if not bucket or at + prod(weight.shape) > bucket["master"].shape[0]:
        return False
    return is_master_of(tensors.stretch(bucket["master"], at, weight.shape), weight)


def _aligned(count: int) -> int:
    return -(-count // _ALIGNMENT) * _ALIGNMENT


def _misplaced(saved: Saved, message: str) -> CfgxError:
    hint = "If Megatron loads it, have it saved again with --dist-ckpt-optim-fully-reshardable."
    return mismatch(saved.folder, message, hint)
