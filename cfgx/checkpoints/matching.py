"""Finds the one way in which lists of shapes can be drawn from a model's parameters."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

Shape = tuple[int, ...]
Wanted = Sequence[Sequence[Shape | None]]
"""For each group, the shapes of its members in order. None fits any shape."""
Homes = Mapping[str, Collection[int]] | None
"""The groups that each parameter may be in."""

_MOST_OPEN_WAYS = 2000


class Ambiguous(Exception):
    def __init__(self, one: str, other: str) -> None:
        super().__init__(f"{one} and {other}")


class _Taken(NamedTuple):
    """The end of a linked list of choices."""

    name: str
    group: int
    before: _Taken | None


def match_in_order(wanted: Wanted, shapes: Mapping[str, Shape], homes: Homes) -> list[list[str]] | None:
    """Each group keeps the order of `shapes`. None if nothing fits, and Ambiguous if two ways do."""
    surplus = Counter(shapes.values()) - Counter(s for group in wanted for s in group if s is not None)
    spare = len(shapes) - sum(map(len, wanted))
    # For each count of members that the groups have so far, up to two ways to reach it.
    ways: dict[tuple[int, ...], list[_Taken | None]] = {(0,) * len(wanted): [None]}
    for seen, (name, shape) in enumerate(shapes.items()):
        onward: dict[tuple[int, ...], list[_Taken | None]] = defaultdict(list)
        for counts, ends in ways.items():
            if shape in surplus and seen - sum(counts) < spare:
                onward[counts] += ends
            for group in range(len(wanted)) if homes is None else homes[name]:
                if counts[group] < len(wanted[group]):
                    own = wanted[group][counts[group]]
                    if own == shape or (own is None and shape in surplus):
                        after = (*counts[:group], counts[group] + 1, *counts[group + 1 :])
                        onward[after] += [_Taken(name, group, end) for end in ends]
        ways = {counts: ends[:2] for counts, ends in onward.items()}
        if len(ways) > _MOST_OPEN_WAYS:
            raise Ambiguous(name, "others of its shape")
    found = [_members(end, len(wanted)) for end in ways.get(tuple(map(len, wanted)), ())]
    return only(found)


def only(matches: Sequence[list[list[str]] | None]) -> list[list[str]] | None:
    """The match that all agree on, if there is any."""
    found = [match for match in matches if match is not None]
    for one, other in pairwise([name for group in match for name in group] for match in found):
        if rivals := [pair for pair in zip(one, other, strict=True) if pair[0] != pair[1]]:
            raise Ambiguous(*rivals[0])
    return found[0] if found else None


def _members(end: _Taken | None, count: int) -> list[list[str]]:
    groups: list[list[str]] = [[] for _ in range(count)]
    while end:
        groups[end.group].append(end.name)
        end = end.before
    return [group[::-1] for group in groups]


def match_without_order(wanted: Wanted, shapes: Mapping[str, Shape], homes: Homes) -> list[list[str]] | None:
    """For parameters whose order was lost. Those that could trade places must be ordered by their names."""
    kinds: dict[tuple[Shape, tuple[int, ...]], list[str]] = defaultdict(list)
    members = [set(group) for group in wanted]
    for name in sorted(shapes, key=_naturally):
        allowed = range(len(wanted)) if homes is None else homes[name]
        kinds[shapes[name], tuple(group for group in allowed if shapes[name] in members[group])].append(name)
    queues: dict[tuple[Shape | None, int], list[str]] = {}
    for (shape, groups), names in kinds.items():
        count = sum(wanted[group].count(shape) for group in groups)
        if count > len(names):
            return None
        for one, other in pairwise(names if groups else ()):
            if len(groups) > 1 or count < len(names) or not _precedes(one, other):
                raise Ambiguous(one, other)
        queues |= {(shape, group): names[::-1] for group in groups}
    left = [name for (_, groups), names in kinds.items() if not groups for name in names]
    blanks = [group for group, own in enumerate(wanted) for shape in own if shape is None]
    if len(left) > len(blanks) > 0:
        raise Ambiguous(*left[:2])
    # Parameters that were never updated have no state to mix up.
    queues |= {(None, group): left for group in blanks}
    try:
        return [[queues[shape, group].pop() for shape in own] for group, own in enumerate(wanted)]
    except LookupError:
        return None


def _naturally(name: str) -> list[tuple[int, str]]:
    return [(int(p), "") if p.isdigit() else (-1 - (p == "weight"), p) for p in name.split(".")]


def _precedes(one: str, other: str) -> bool:
    """A list of modules is registered by its numbers, and a layer's weight before its bias."""
    parts = next(pair for pair in zip(one.split("."), other.split("."), strict=False) if pair[0] != pair[1])
    return parts == ("weight", "bias") or all(part.isdigit() for part in parts)
