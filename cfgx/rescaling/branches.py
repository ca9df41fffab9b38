"""Every way to start a launch script that leads to other launches."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Collection, Hashable, Iterator, Mapping
from itertools import pairwise
from typing import NamedTuple

from cfgx.base.findings import CfgxError
from cfgx.base.values import Position
from cfgx.editing.editor import Editor
from cfgx.rescaling.scripts import Script, script_of
from cfgx.syntax.shell.nodes import Node, Simple
from cfgx.syntax.shell.results import Hole
from cfgx.syntax.shell.switches import Switch
from cfgx.syntax.shell.usage import literal_text, names_assigned, names_read, walk

MAX_BRANCHES = 128
_MAX_READINGS = 400
_LAYOUT = re.compile(
    r"batch|bsz|acc|micro|gpus|node|world|proc|parallel.(size|degree)|(\b|_)(.?bs|gas|[tpdce]p)(\b|_)", re.I
)
_SHAPES_A_RUN = re.compile(r"batch|accum|nproc|\.(py|json|ya?ml|sh)\b")


class Branch(NamedTuple):
    """A script as it runs with some inputs."""

    inputs: dict[str, str]
    """Those that differ from what the user gave."""
    script: Script
    is_live: bool = True
    """False where a constant of the script would have to be edited to get here."""

    @property
    def phrase(self) -> str:
        said = (f"argument {n} = {v}" if n.isdecimal() else f"{n}={v}" for n, v in self.inputs.items())
        return f"with {' and '.join(said)}, " if self.inputs else ""


class Branches:
    """Found by trying the values that the script's tests tell apart, the fewest changes first.

    `moved` are the variables that an edit changed. A caller who overrides one has chosen another batch.
    """

    def __init__(self, editor: Editor, path: str, given: Mapping[str, str], moved: Collection[str]) -> None:
        first = script_of(editor, path, given)
        self.found = [Branch({}, first)]
        self.is_whole = True
        self._moved = moved
        self._reached = set(_commands(first))
        seen, tried = {(_path_of(first), True)}, {frozenset[tuple[str, str]]()}
        pending = deque([(self.found[0], first.choices)])
        while pending:
            parent, switches = pending.popleft()
            for switch in switches:
                inputs = parent.inputs | switch.values
                if frozenset(inputs.items()) in tried or (parent.inputs and not switch.is_live):
                    continue
                if len(tried) > _MAX_READINGS or len(self.found) >= MAX_BRANCHES:
                    self.is_whole = False
                    return
                tried.add(frozenset(inputs.items()))
                try:
                    branch = Branch(inputs, script_of(editor, path, {**given, **inputs}), switch.is_live)
                except CfgxError:
                    continue
                self._reached.update(_commands(branch.script))
                way = _path_of(branch.script)
                if seen.isdisjoint([(way, True), (way, branch.is_live)]):
                    seen.add((way, branch.is_live))
                    self.found += [] if self._is_overridden(branch) else [branch]
                    pending += [(branch, _further(parent, branch, moved))] if branch.is_live else []

    def unreached(self) -> Iterator[Position]:
        """The branches that an input chooses and that the edit may affect, where no input was found."""
        for body in (body for branch in self.found for body in branch.script.switches.guarded()):
            commands = [node for node in walk(body, substitutions=False) if isinstance(node, Simple)]
            if commands and self._reached.isdisjoint(map(_place, commands)) and self._matters(body):
                yield commands[0].position

    def _matters(self, body: Node) -> bool:
        names = names_read(body) | names_assigned(body)
        return not names.isdisjoint(self._moved) or _SHAPES_A_RUN.search(literal_text(body)) is not None

    def _is_overridden(self, branch: Branch) -> bool:
        script = branch.script
        for name in self._moved:
            word, sources = script.run.variables.get(name), script.switches.copied_from(name)
            if word is None:
                continue
            is_left_out = any(isinstance(p, Hole) and p.unset and p.inputs[0].isdecimal() for p in word.parts)
            if is_left_out or any(branch.inputs.get(source) == word.shown for source in sources):
                return True
        return False


def _place(command: Simple) -> Hashable:
    return command.position, command.span.start


def _commands(script: Script) -> Iterator[Hashable]:
    return (_place(node) for node in script.shell.nodes.values() if isinstance(node, Simple))


def _path_of(script: Script) -> Hashable:
    """Two inputs that choose equal values from different places part ways once one place is edited."""
    shell = script.shell
    read = frozenset((*shell.elements, *(shell.values.keys() - shell.given.keys())))
    return frozenset(_commands(script)), read, *map(script.identity, range(len(script.launches)))


def _further(parent: Branch, branch: Branch, moved: Collection[str]) -> list[Switch]:
    """An input that leaves every count and batch alone is tried just with the tests that it leads to."""
    if branch.script.launches and _numbers(branch, moved) - _numbers(parent, moved):
        return branch.script.choices
    return [each for each in branch.script.choices if each not in parent.script.choices]


def _numbers(branch: Branch, moved: Collection[str]) -> set[tuple[str, str]]:
    """What a batch may be made of: numbers in variables, the layout's arguments, and the configs' names."""
    script = branch.script
    found = {
        (name, word.shown)
        for name, word in script.run.variables.items()
        if (word.shown.isdecimal() or word.shown in ("true", "false") or name in moved)
        and (_LAYOUT.search(name) or name in moved or len(name) < 4)
    }
    for index, launch in enumerate(script.launches):
        found.add((f"launch {index}", str(launch.world if isinstance(launch.world, int) else None)))
        for word, following in pairwise([launch.script, *launch.arguments, launch.script]):
            if word.shown.endswith((".json", ".yaml", ".yml")):
                found.add(("config", word.shown))
            elif word.prefix.startswith("-") and _LAYOUT.search(word.prefix.partition("=")[0]):
                found.add((word.shown, following.shown))
    return found
