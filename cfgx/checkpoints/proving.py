"""The proof of a conversion: what the output's own reader finds in it, against the source."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from math import prod
from pathlib import Path
from typing import NamedTuple

from cfgx.base.findings import CfgxError
from cfgx.base.values import Position

from . import tensors
from .errors import mismatch
from .ranks import Ranks
from .spans import BLOCK_BYTES, ITEM_SIZES, FileSpan, nbytes, read_bytes
from .state import LazyTensor, Omission, RunState, Slot
from .storage import checksums
from .working import ProgressBar, run_all

DIFFERS = "read-back-differs"
_SAMPLE = 64
# The relative and the absolute distance between neighbours. A weight may be either neighbour of its master,
# since some optimizers truncate and some round at random.
_SPACING = {
    "float32": (2.0**-23, 2.0**-126),
    "bfloat16": (2.0**-7, 2.0**-126),
    "float16": (2.0**-10, 2.0**-24),
}


class Pair(NamedTuple):
    """A tensor of the output, with those of the source that it may equal."""

    name: str
    slot: str
    written: LazyTensor
    sources: Sequence[LazyTensor]


def differs(output: Path, message: str) -> CfgxError:
    hint = "No output was kept. Run it again; if it fails again and the disk is healthy, report it."
    return CfgxError(DIFFERS, f"when the output was read back, {message}", Position(str(output)), hint)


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


def _with_masters(state: RunState) -> dict[str, tuple[LazyTensor, LazyTensor]]:
    """A weight that the reader made from its master proves nothing."""
    return state.decoded | {
        name: (slots["master"], slots["weight"])
        for name, slots in state.parameters.items()
        if "master" in slots
        and slots["weight"].dtype in _SPACING
        and not tensors.is_made_from(slots["weight"], slots["master"])
    }


def check_source(archives: Collection[FileSpan], read: Collection[checksums.Checksum], ranks: Ranks) -> None:
    """A faithful copy of damaged bytes passes the comparison. All ranks call it, with the same `archives`."""

    def listed() -> list[checksums.Checksum]:
        spans = sorted(archives)[ranks.rank :: ranks.size]
        return [*read, *(each for span in spans for each in checksums.in_archive(span))]

    everyones = sorted({each for share in ranks.each(listed) for each in share})
    own = ranks.share(everyones, lambda each: each.span.nbytes)
    bar = ProgressBar("checking the source", sum(each.span.nbytes for each in own), ranks.rank == 0)
    ranks.each(lambda: run_all(checksums.Checksum.verify, own, bar))


def _check_files_of(suspects: Sequence[LazyTensor]) -> None:
    """So that the error names the file, where damage is why two tensors disagree."""
    with checksums.watching() as used:
        for tensor in suspects:
            for first in range(0, nbytes(tensor), BLOCK_BYTES):
                read_bytes(tensor, first, min(first + BLOCK_BYTES, nbytes(tensor)))
    for each in sorted(used.tensors):
        each.verify()


def _wrong_master(state: RunState, name: str) -> CfgxError:
    _check_files_of(_with_masters(state)[name])
    hint = (
        "The checkpoint is damaged, or mixes files from different steps. Use --weights-only to convert "
        "only the weights."
    )
    return mismatch(state.folder, f"the fp32 master weight of {name} does not match its saved weight", hint)


def sample_masters(state: RunState, ranks: Ranks) -> None:
    """The first values of each, which show a wrong decoding before the long work, and without torch."""
    for name, pair in list(_with_masters(state).items())[ranks.rank :: ranks.size]:
        count = min(prod(pair[0].shape), _SAMPLE)
        exact, saved = (tensors.values(tensors.stretch(each, 0, (count,))) for each in pair)
        relative, absolute = _SPACING[pair[1].dtype]
        if any(
            abs(one - two) > relative * abs(one) + absolute for one, two in zip(exact, saved, strict=True)
        ):
            raise _wrong_master(state, name)


def check_masters(state: RunState, ranks: Ranks) -> int:
    """Holds this rank's share of the masters to the saved weights, and counts them."""
    pairs = _with_masters(state)

    def length(name: str) -> int:
        return nbytes(pairs[name][0])

    def check(name: str) -> int:
        if not _rounds_to(*pairs[name]):
            raise _wrong_master(state, name)
        return length(name)

    own = ranks.share(list(pairs), length)
    run_all(check, own, ProgressBar("checking masters", sum(map(length, own)), ranks.rank == 0))
    return len(own)


def _rounds_to(master: LazyTensor, weight: LazyTensor) -> bool:
    if tensors.same_bits(master, weight):
        return True
    import torch

    total, step = prod(master.shape), BLOCK_BYTES // ITEM_SIZES[master.dtype]
    for start in range(0, total, step):
        shape = (min(step, total - start),)
        exact, saved = (tensors.whole(tensors.stretch(each, start, shape)) for each in (master, weight))
        if not (
            torch.equal(exact.to(saved.dtype), saved)
            or torch.allclose(saved.to(exact.dtype), exact, *_SPACING[weight.dtype], equal_nan=True)
        ):
            return False
    return True


def check_copies(state: RunState, copies: Mapping[str, LazyTensor]) -> None:
    """`copies` are tied weights that the source saved under a further name."""
    for name, copy in copies.items():
        first = state.tied[name]
        if not tensors.same_bits(copy, tensors.cast(state.parameters[first]["weight"], copy.dtype)):
            _check_files_of([copy, state.parameters[first]["weight"]])
            message = f"the model ties {name} to {first}, but their saved values differ"
            raise mismatch(state.folder, message, "Set tie_word_embeddings to false in the model's config.")
