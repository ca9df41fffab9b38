"""The statements before a source's launch, as a tree that can be written out with only some of its leaves."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from cfgx.base.values import Position
from cfgx.syntax.shell.text import Text, to_word
from cfgx.translator.launch.effects import Kind

_INDENT = "    "


@dataclass(eq=False, repr=False, kw_only=True)
class Step:
    """One assignment or command, or the head of a `for` or a `case`."""

    kind: Kind
    text: Text
    node: object
    position: Position
    script_name: str
    """What `$0` is there."""
    level: int
    """How many shells lie between the outermost script and this one."""
    guards: tuple[Step, ...]
    """What decides whether it runs."""
    reads: set[str]
    defines: set[str]
    keyword: str = ""
    """What stands before an assignment, such as `declare -a`."""
    exports: bool = False
    in_background: bool = False
    refusal: str = ""
    """Why it cannot be carried."""
    order: int = 0
    """The number of its top-level statement."""
    messages: list[Step] = field(default_factory=list)
    """For an `exit`, what is printed just before it."""

    @property
    def shown(self) -> str:
        return " ".join(to_word(self.text, self.position).shown.replace("\\\n", " ").split())


class Block(NamedTuple):
    items: list[Item]


class Joined(NamedTuple):
    """Commands on one line, each after its operator: `&&`, `||`, `|`, or for the first one `!` or nothing."""

    links: list[tuple[str, Item]]


class Arm(NamedTuple):
    """A body, with the test or the pattern that leads to it. The texts stand around them."""

    before: str
    head: Item | None
    after: str
    body: Item
    end: str = ""


class Compound(NamedTuple):
    """An `if`, a `case`, a loop or a function."""

    arms: list[Arm]
    closing: str


Item: TypeAlias = Step | Block | Joined | Compound
Code: TypeAlias = Callable[[Step], str | None]
"""Gives the text of a step that is kept."""


def steps_in(item: Item | None) -> Iterator[Step]:
    if isinstance(item, Step):
        yield item
    elif isinstance(item, Block):
        for each in item.items:
            yield from steps_in(each)
    elif isinstance(item, Joined):
        for _, each in item.links:
            yield from steps_in(each)
    elif isinstance(item, Compound):
        for arm in item.arms:
            yield from steps_in(arm.head)
            yield from steps_in(arm.body)


def lines_of(item: Item | None, code: Code) -> list[str]:
    """An entry may hold line ends of its own, after which nothing is indented."""
    if isinstance(item, Step):
        text = code(item)
        return [] if text is None else [text]
    if isinstance(item, Block):
        return [line for each in item.items for line in lines_of(each, code)]
    if isinstance(item, Joined):
        links = [(operator, lines_of(each, code)) for operator, each in item.links]
        while links and not links[-1][1]:
            links.pop()
        texts = (f"{operator} {_grouped(lines)}".lstrip() for operator, lines in links)
        return [" ".join(texts)] if links else []
    return [] if item is None else _compound(item, code)


def _grouped(lines: list[str]) -> str:
    if len(lines) > 1 or (lines and any(operator in lines[0] for operator in (" && ", " || "))):
        return "\n".join(["{", *(_INDENT + line for line in lines), "}"])
    return lines[0] if lines else ":"


def _compound(item: Compound, code: Code) -> list[str]:
    arms = [(arm, lines_of(arm.head, code), lines_of(arm.body, code)) for arm in item.arms]
    while arms and not (arms[-1][1] or arms[-1][2]):
        arms.pop()
    lines = []
    for arm, head, body in arms:
        lines.append(arm.before + "\n".join(head or ([] if arm.head is None else [":"])) + arm.after)
        is_subject = arm.before == "case "
        lines += [_INDENT + line for line in [*(body or ([] if is_subject else [":"])), arm.end] if line]
    return [*lines, item.closing] if lines else []
