"""The proof of a conversion: what the output's own reader finds in it, against the source."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from cfgx.base.findings import CfgxError
from cfgx.base.values import Position

from . import tensors
from .errors import mismatch
from .ranks import Ranks
from .spans import BLOCK_BYTES, ITEM_SIZES, nbytes, read_bytes, to_torch
from .state import LazyTensor, Omission, RunState, Slot
from .working import ProgressBar, run_all

DIFFERS = "read-back-differs"
_SAMPLE = 2**12


class Pair(NamedTuple):
    """A tensor of the output, with those of the source that it may equal."""

    name: str
    slot: str
    written: LazyTensor
    sources: Sequence[LazyTensor]


def differs(output: Path, message: str) -> CfgxError:
    hint = "No output was kept. Run it again; if it fails again and the disk is sound, report it."
    return CfgxError(DIFFERS, f"read back, {message}", Position(str(output)), hint)


def pair_up(source: RunState, written: RunState, omissions: Sequence[Omission], output: Path) -> list[Pair]:
    """Raises for all that shows without a tensor's values."""

    def is_omitted(*words: str) -> bool:
        return any(word in each.what.lower() for each in omissions for word in words)

    for key, before in source.progress._asdict().items():
        after = getattr(written.progress, key)
        if key == "loss_scale" and before and after:
            before, after = before.scale, after.scale
        if None not in (before, after) and before != after:
            raise differs(output, f"its {key.replace('_', ' ')} is {after}, not {before}")
    # A format that does not say what is a buffer, or what is tied, gives plain weights.
    found: dict[str, Mapping[Slot, LazyTensor]] = {
        **{name: {"weight": tensor} for name, tensor in written.buffers.items()},
        **written.parameters,
    }
    known = source.parameters.keys() | source.buffers.keys() | source.tied.keys()
    for name in found.keys() - known:
        raise differs(output, f"it has {name}, which the source lacks")
    pairs: list[Pair] = []
    for name, slots in source.parameters.items():
        if name not in found:
            raise differs(output, f"it lacks {name}")
        pairs += _of_parameter(name, slots, found[name], is_omitted("master"), output)
    for name, first in source.tied.items():
        if name in found:
            pairs += _of_parameter(name, source.parameters[first], found[name], True, output, is_copy=True)
    for name, tensor in source.buffers.items():
        if name in found:
            pairs.append(Pair(name, "buffer", found[name]["weight"], [tensor]))
        elif not is_omitted(name.lower(), "buffer"):
            raise differs(output, f"it lacks the buffer {name}")
    for name, slot, tensor, (first_source, *_) in pairs:
        if tuple(tensor.shape) != tuple(first_source.shape):
            shapes = f"{list(tensor.shape)}, not {list(first_source.shape)}"
            raise differs(output, f"the {slot} of {name} has the shape {shapes}")
    return pairs


def _of_parameter(
    name: str,
    source: Mapping[Slot, LazyTensor],
    written: Mapping[Slot, LazyTensor],
    may_lack_master: bool,
    output: Path,
    is_copy: bool = False,
) -> Iterator[Pair]:
    weight, master = source["weight"], source.get("master")
    for slot in () if is_copy else source.keys() - written.keys():
        if slot != "master" or not (may_lack_master or written["weight"].dtype == source[slot].dtype):
            raise differs(output, f"it lacks the {slot} of {name}")
    for slot, tensor in written.items():
        if slot == "master":
            yield Pair(name, slot, tensor, [master or weight])
        elif slot != "weight":
            # Zeros are what an optimizer starts from, and some formats must have them.
            yield Pair(name, slot, tensor, [source.get(slot) or tensors.zeros(weight.shape, tensor.dtype)])
        elif master and "master" not in written and tensor.dtype == master.dtype and not may_lack_master:
            yield Pair(name, "master", tensor, [master])
        else:
            yield Pair(name, slot, tensor, [weight, master] if master else [weight])


def compare(pairs: Sequence[Pair], ranks: Ranks, output: Path) -> Counter[str]:
    """Compares this rank's share bit for bit, and counts it by slot."""

    def check(pair: Pair) -> int:
        written = pair.written
        if not any(tensors.same_bits(written, tensors.cast(each, written.dtype)) for each in pair.sources):
            raise differs(output, f"the {pair.slot} of {pair.name} is not the source's")
        return nbytes(written)

    own = ranks.share(pairs, lambda pair: nbytes(pair.written))
    run_all(check, own, ProgressBar("reading back", sum(nbytes(p.written) for p in own), ranks.rank == 0))
    return Counter(pair.slot for pair in own)


def roundings(pairs: Sequence[Pair]) -> list[Omission]:
    """The comparison allows a cast, so one that loses bits is reported. A weight's master keeps them."""
    exact = {pair.name for pair in pairs if pair.slot == "master" and not _loses_bits(pair)}
    lossy = (p for p in pairs if _loses_bits(p) and not (p.slot == "weight" and p.name in exact))
    counts = Counter((pair.slot, pair.sources[0].dtype, pair.written.dtype) for pair in lossy)
    return [
        Omission(f"the precision of {slot}", f"{count} tensors were rounded from {old} to {new}")
        for (slot, old, new), count in counts.items()
    ]


def _loses_bits(pair: Pair) -> bool:
    old, new = pair.sources[0].dtype, pair.written.dtype
    return old != new and ITEM_SIZES[new] <= ITEM_SIZES[old]


def check_masters(state: RunState, ranks: Ranks, *, sample: bool = False) -> int:
    """Holds this rank's share of the masters to the saved weights, which shows a wrong decoding of either.

    A `sample` is the start of each. A weight that the reader made from its master proves nothing.
    """

    def length(name: str) -> int:
        count = nbytes(state.parameters[name]["master"])
        return min(count, _SAMPLE) if sample else count

    def check(name: str) -> int:
        slots = state.parameters[name]
        if not _rounds_to(slots["master"], slots["weight"], length(name)):
            hint = "The checkpoint is damaged, or mixes steps. --weights-only takes the weights alone."
            raise mismatch(state.folder, f"the fp32 master of {name} does not match its saved weight", hint)
        return length(name)

    names = [
        name
        for name, slots in state.parameters.items()
        if "master" in slots and not tensors.is_made_from(slots["weight"], slots["master"])
    ]
    own = ranks.share(names, length)
    run_all(check, own, ProgressBar("checking masters", sum(map(length, own)), ranks.rank == 0))
    return len(own)


def _rounds_to(master: LazyTensor, weight: LazyTensor, length: int) -> bool:
    """To either neighbour, since some optimizers truncate and some round at random."""
    import torch

    wide, narrow = ITEM_SIZES[master.dtype], ITEM_SIZES[weight.dtype]
    for first in range(0, length, BLOCK_BYTES):
        last = min(first + BLOCK_BYTES, length)
        exact = to_torch(read_bytes(master, first, last), master.dtype)
        saved = to_torch(read_bytes(weight, first // wide * narrow, last // wide * narrow), weight.dtype)
        if torch.equal(exact.to(saved.dtype), saved):
            continue
        limits = torch.finfo(saved.dtype)
        if not torch.allclose(saved.to(exact.dtype), exact, limits.eps, limits.tiny * limits.eps, True):
            return False
    return True


def check_copies(state: RunState, copies: Mapping[str, LazyTensor]) -> None:
    """`copies` are tied weights that the source saved under a further name."""
    for name, copy in copies.items():
        first = state.tied[name]
        if not tensors.same_bits(copy, tensors.cast(state.parameters[first]["weight"], copy.dtype)):
            message = f"the model ties {name} to {first}, but their saved values differ"
            raise mismatch(state.folder, message, "Set tie_word_embeddings to false in the model's config.")
