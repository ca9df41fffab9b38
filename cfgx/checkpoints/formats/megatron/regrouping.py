"""Between Megatron's whole tensors and those of a Transformers class, by the family's weight map."""

from array import array
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import product
from math import prod
from typing import Any, NamedTuple

from cfgx.models.families import family_named
from cfgx.models.family import Family
from cfgx.models.reading import read_architecture
from cfgx.models.weight_map import MEGATRON_MODULES, WeightBlock, WeightMap, numbered

from ... import tensors
from ...spans import ITEM_SIZES, Span, from_torch, located, spans
from ...state import LazyTensor, Slot
from . import names
from .saved import Args, Slots


class Rows(NamedTuple):
    """The next rows of a Megatron parameter are these of one of the class's."""

    name: str
    rows: Sequence[int]
    transposed: bool


def family_of(config: Mapping[str, Any] | None) -> Family | None:
    """The family, if Megatron can build its models."""
    family = family_named((config or {}).get("model_type"))
    return family if family and family.translated else None


class Regrouping:
    """Its methods raise a LookupError that names the first tensor which does not fit."""

    def __init__(self, family: Family, config: Mapping[str, Any], args: Args) -> None:
        self.family, self.model = family, read_architecture(config).completed()
        self.shapes = family.shapes(self.model)
        interleaved = bool(args.get("rotary_interleaved")) and not self.model.kv_rank
        self._map = WeightMap(
            family, self.model, interleaved=interleaved, rotated=args.get("rotary_percent", 1.0)
        )

    @property
    def tied(self) -> dict[str, str]:
        own = self.family.names
        tied = {f"{own['head']}.weight": f"{own['embedding']}.weight"} if self.model.tied else {}
        return tied | ({f"{own['head']}.bias": f"{own['head_bias']}.bias"} if self.model.bert_heads else {})

    @property
    def router_biases(self) -> dict[str, str]:
        """The class's buffer for each of Megatron's offsets that steer tokens to idle experts."""
        layers = filter(self.model.has_experts, range(self.model.layers if self.model.kv_rank else 0))
        theirs = f"{self.family.names.get('router')}.e_score_correction_bias"
        return {f"decoder.layers.{n}.mlp.router.expert_bias": numbered(theirs, [n]) for n in layers}

    def rows_of(self, name: str) -> list[Rows]:
        return list(map(self._rows, self._map.blocks(name)))

    def _rows(self, block: WeightBlock) -> Rows:
        axis = int(block.transposed)
        place, every = block.place[axis], range(self.shapes[block.name][axis])
        return Rows(block.name, place if isinstance(place, list) else every[place], block.transposed)  # type: ignore[arg-type]

    def to_family(self, parameters: Mapping[str, Slots]) -> dict[str, Slots]:
        found: dict[str, Slots] = {}
        for name, slots in parameters.items():
            shape, start = slots["weight"].shape, 0
            places: dict[tuple[str, bool], list[tuple[Sequence[int], int]]] = defaultdict(list)
            for own, rows, transposed in self.rows_of(name):
                places[own, transposed].append((rows, start))
                start += len(rows)
            for (own, transposed), runs in places.items():
                wanted = self.shapes[own][:: -1 if transposed else 1]
                if (start, *wanted[1:]) != shape:
                    raise LookupError(f"{name} has shape {shape}, and the model's has {(start, *wanted[1:])}")
                order = _inverse(runs)
                picked = {slot: _in_order(tensor, order) for slot, tensor in slots.items()}
                found[own] = {s: tensors.transpose(t) for s, t in picked.items()} if transposed else picked
        if missing := [name for name in self.shapes if name not in found]:
            raise LookupError(f"it has nothing for {missing[0]}")
        return {name: found[name] for name in self.family.in_order(self.shapes) or self.shapes}

    def megatron_parameters(self) -> dict[str, list[Rows]]:
        """All that Megatron's model of this architecture has."""
        model, found = self.model, {}
        for module in MEGATRON_MODULES:
            if module.endswith("linear_q_proj") and not model.kv_rank:  # the query is in linear_qkv
                continue
            grid = (range(model.layers), range(model.experts))[: module.count("*")]
            for numbers, kind in product(product(*grid), ("weight", "bias")):
                with suppress(LookupError):
                    name = f"{numbered(module, numbers)}.{kind}"
                    found[name.replace("decoder.", "encoder.") if model.bert_heads else name] = self.rows_of(
                        name
                    )
        return {name: rows for name, rows in found.items() if not (model.tied and name == names.HEAD)}

    def from_family(self, blocks: list[Rows], parameters: Mapping[str, Slots]) -> Slots:
        """One of Megatron's parameters. A source that lacks a slot gives what that slot starts from."""
        orders = [_compact(block.rows) for block in blocks]

        def part(block: Rows, order: Sequence[int], slot: Slot) -> LazyTensor:
            slots = parameters[block.name]
            start = slots["weight"] if slot == "master" else tensors.zeros(slots["weight"].shape, "float32")
            tensor = slots[slot] if slot == "weight" else tensors.cast(slots.get(slot, start), "float32")
            return _in_order(tensors.transpose(tensor) if block.transposed else tensor, order)

        return {
            slot: tensors.concatenate([part(*pair, slot) for pair in zip(blocks, orders, strict=True)])
            for slot in dict.fromkeys(slot for block in blocks for slot in parameters[block.name])
        }


def _inverse(runs: list[tuple[Sequence[int], int]]) -> Sequence[int]:
    """Megatron's row for each of the class's, from the class's rows that start at each of Megatron's."""
    if len(runs) == 1 and isinstance(runs[0][0], range):
        return range(runs[0][1], runs[0][1] + len(runs[0][0]))
    pairs = sorted((row, start + count) for rows, start in runs for count, row in enumerate(rows))
    return _compact([source for _, source in pairs])


def _compact(rows: Sequence[int]) -> Sequence[int]:
    run = range(rows[0], rows[0] + len(rows))
    return run if isinstance(rows, range) or list(run) == rows else array("i", rows)


def _in_order(tensor: LazyTensor, order: Sequence[int]) -> LazyTensor:
    """As `tensors.pick`, without a view for each run: interleaved rotary channels have one for each row."""
    if isinstance(order, range):
        return tensors.narrow(tensor, 0, order.start, len(order))
    size = prod(tensor.shape[1:]) * ITEM_SIZES[tensor.dtype]

    def locate(first: int, last: int) -> Iterator[Span]:
        while first < last:
            row = end = first // size
            while (end + 1) * size < last and order[end + 1] == order[end] + 1:
                end += 1
            stop, shift = min((end + 1) * size, last), (order[row] - row) * size
            yield from spans(tensor, first + shift, stop + shift)
            first = stop

    return located((len(order), *tensor.shape[1:]), tensor.dtype, locate)


def with_norms_shifted(parameters: Mapping[str, Slots], by: int) -> dict[str, Slots]:
    """--apply-layernorm-1p stores each norm's weight less 1."""
    shifted = dict(parameters)
    for name in filter(names.is_norm_weight, parameters):
        slots = parameters[name]
        exact = _plus(slots.get("master", slots["weight"]), by)
        shifted[name] = {**slots, "weight": tensors.cast(exact, slots["weight"].dtype)}
        if "master" in slots:
            shifted[name]["master"] = exact
    return shifted


def _plus(vector: LazyTensor, amount: int) -> LazyTensor:
    return located(
        vector.shape,
        vector.dtype,
        lambda first, last: [from_torch(tensors.whole(vector) + amount)[first:last]],
    )
