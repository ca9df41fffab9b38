"""Numbers of nodes and ranks, any of which may be unknown."""

import re
from typing import NamedTuple

from cfgx.base.values import Position, Unknown, first_unknown
from cfgx.syntax.shell import Word


class Count(NamedTuple):
    """A number of nodes or ranks, and where it is stated."""

    value: int | Unknown
    position: Position


Counts = tuple[Count, Count, Count]
"""Nodes, ranks on each, and all ranks."""


def all_unknown(doubt: Unknown, position: Position) -> Counts:
    count = Count(doubt, position)
    return count, count, count


def number(word: Word) -> Count:
    value = word.value
    if word.condition is not None or isinstance(value, Unknown):
        doubt = first_unknown((value, word.condition))
        assert doubt is not None
        return Count(doubt, word.position)
    if match := re.fullmatch(r"\s*(-1|0*[1-9][0-9]{0,8})(?::\1)?\s*", value):
        return Count(int(match[1]), word.position)
    return Count(Unknown(f"`{value}` is not a fixed count", word.position), word.position)


def product(nodes: Count, each: Count) -> Counts:
    position = nodes.position if nodes.value != 1 else each.position
    if isinstance(nodes.value, int) and isinstance(each.value, int):
        if min(nodes.value, each.value) < 1:
            return (
                nodes,
                each,
                Count(Unknown("the launcher is not given a number of GPUs", position), position),
            )
        return nodes, each, Count(nodes.value * each.value, position)
    doubt = first_unknown((nodes.value, each.value))
    assert doubt is not None
    return nodes, each, Count(doubt, position)


def quotient(nodes: Count, world: Count) -> Counts:
    if isinstance(nodes.value, int) and isinstance(world.value, int) and world.value % nodes.value == 0:
        return nodes, Count(world.value // nodes.value, world.position), world
    doubt = first_unknown((nodes.value, world.value))
    uneven = Unknown("the ranks do not divide evenly among the nodes", world.position)
    return nodes, Count(uneven if doubt is None else doubt, world.position), world
