"""Chooses the steps to carry: those that are asked for, and all that they rest on."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable

from cfgx.codegen.shell import word
from cfgx.syntax.shell.nodes import Assignment, ParameterExpansion, Substitution
from cfgx.syntax.shell.results import Hole
from cfgx.syntax.shell.state import Array
from cfgx.syntax.shell.text import HOLE, flat
from cfgx.syntax.shell.tracing import Expansion
from cfgx.syntax.shell.usage import ARGUMENTS, globs, names_read, walk
from cfgx.translator.launch.effects import side_effect
from cfgx.translator.launch.spelling import Speller, Spelt
from cfgx.translator.launch.steps import Step, lines_of
from cfgx.translator.launch.variables import PER_TASK

LAST = 1_000_000
"""The order of the launch itself."""


class Slice:
    """A choice among `steps`. One with a `refusal` is never chosen.

    A variable that such a step sets is `broken`, and is pinned to its value at the launch if that is known.
    """

    def __init__(self, speller: Speller, steps: list[Step], refusal: Callable[[Step], str]) -> None:
        self.speller, self.source, self.steps = speller, speller.source, steps
        self.definitions: dict[str, list[Step]] = defaultdict(list)
        self._untouched: dict[int, list[Step]] = defaultdict(list)
        """The steps of each statement of which nothing is kept so far."""
        for step in steps:
            self._untouched[step.order].append(step)
            for name in step.defines:
                self.definitions[name].append(step)
        self.refused = {step: why for step in steps if (why := step.refusal or refusal(step))}
        self.broken: set[str] = set()
        self.kept: set[Step] = set()
        self.exported: set[str] = set()
        self.pinned: dict[str, Spelt] = {}
        self.needed: dict[str, int] = {}
        """Each variable that is read, with the last statement that reads it."""
        self.parsed_options: set[str] = set()
        """The variables that a carried loop fills from the script's arguments."""
        self._varying = self._find_varying()
        while self._spread_refusals():
            pass

    def keeps(self, expansion: Expansion) -> bool:
        """Whether to write the expansion and not its value: it may differ between runs, and is carried."""
        names = expansion.seen.keys()
        varies = any(self.varies(name) for name in names) or _reads_outside(expansion.part)
        varies |= HOLE in expansion.value  # only the training machine knows it
        is_carried = not (names & self.broken or side_effect(expansion.part, self._functions()))
        return varies and is_carried and self.speller.holds(expansion)

    def varies(self, name: str) -> bool:
        return name in self._varying or name not in self.definitions

    def pin(self, name: str) -> Spelt | None:
        value = self.source.variables.get(name)
        if not value or isinstance(value, Array) or any(piece.condition is not None for piece in value):
            return None
        if any(PER_TASK.intersection(piece.hole.inputs) for piece in value if piece.hole is not None):
            return None
        spelt = self.speller.words([value], self.keeps)
        return None if spelt.missing else spelt

    def need(self, names: Iterable[str], order: int = LAST) -> None:
        self._close([], [(name, order) for name in names])

    def keep(self, step: Step) -> None:
        self._close([step], [])

    def lines(self, into: Spelt | None = None) -> list[str]:
        """`into` collects the variables that the lines take from the shell around theirs."""
        given = self.source.job.given
        lines = [
            self._assignment(name, f"${{{self.speller.renamed(name)}:-{word(given[name])}}}")
            for name in self.needed
            if name in given and name.isidentifier()
        ]
        pins: dict[int, list[str]] = defaultdict(list)
        for name, spelt in self.pinned.items():
            pins[self.definitions[name][-1].order].append(self._assignment(name, spelt.words[0]))
            if into is not None:
                into.names |= spelt.names
        for order, item in enumerate(self.source.statements):
            lines += lines_of(item, lambda step: self._code(step, into) if step in self.kept else None)
            lines += pins[order]
        return lines

    def _assignment(self, name: str, value: str) -> str:
        return f"{'export ' if name in self.exported else ''}{self.speller.renamed(name)}={value}"

    def _code(self, step: Step, into: Spelt | None) -> str | None:
        node, in_function = step.node, any(name.endswith("()") for name in step.defines)
        names = step.reads | step.defines
        keyword = "export" if step.exports and step.defines & self.exported else step.keyword
        if keyword.startswith("local") and not in_function:  # of the function that holds the launch
            keyword = keyword.replace("local", "declare") if " " in keyword else ""
        code = self.speller.code(step.text, step.script_name, names, into)
        if isinstance(node, Assignment) and not in_function:
            if self._is_overridden(node) or "=" not in code:
                return f"{keyword} {self.speller.renamed(node.name)}" if keyword else None
            if number := self._missing_argument(node):
                # As a variable, it can be given without the arguments before it.
                name = self.speller.renamed(node.name)
                code = f"{name}=${{{number}:-${name}}}"
        return f"{keyword} {code}".lstrip()

    def _is_overridden(self, node: Assignment) -> bool:
        return node.name in self.source.job.given and node.name not in names_read(node)

    def _missing_argument(self, node: Assignment) -> str:
        """The N of `NAME=$N`, where that is all that the script knows of NAME."""
        value, parts = self.source.variables.get(node.name), node.value
        if len(parts) != 1 or not isinstance(parts[0], ParameterExpansion) or parts[0].operator:
            return ""
        hole = value[0].hole if isinstance(value, tuple) and len(value) == 1 else None
        is_missing = isinstance(hole, Hole) and hole.unset and hole.name == node.name
        return parts[0].name if is_missing and parts[0].name.isdecimal() else ""

    def _functions(self) -> list[str]:
        return [name.removesuffix("()") for name in self.definitions if name.endswith("()")]

    def _find_varying(self) -> set[str]:
        varying = {ARGUMENTS, *self.source.job.given}
        settled: set[str] = set()
        for step in self.steps:
            inputs = step.reads.union(*(guard.reads for guard in step.guards))
            if (
                inputs & varying
                or inputs - settled
                or any(_reads_outside(s.node) or _lists_files(s) for s in (step, *step.guards))
            ):
                varying |= step.defines
            settled |= step.defines
        return varying

    def _spread_refusals(self) -> bool:
        before = len(self.refused), len(self.broken)
        self.broken.update(name for step in self.refused for name in step.defines)
        lost = {name for name in self.broken if self.pin(name) is None} - self.source.job.given.keys()
        for step in self.steps:
            if step in self.refused:
                continue
            if any(guard in self.refused for guard in step.guards):
                self.refused[step] = "it depends on a command that is not carried over"
            elif names := sorted((step.reads - step.defines) & lost):
                self.refused[step] = f"it needs ${names[0]}, which is set by a line that is not carried over"
        return before != (len(self.refused), len(self.broken))

    def _close(self, steps: list[Step], names: list[tuple[str, int]]) -> None:
        while steps or names:
            if names:
                name, order = names.pop()
                if self.needed.get(name, -1) >= order:
                    continue
                self.needed[name] = order
                steps += [step for step in self.definitions.get(name, ()) if step.order <= order]
                if name in self.broken and name not in self.source.job.given and (pin := self.pin(name)):
                    self.pinned[name] = pin
                    names += [(each, LAST) for each in pin.names]
            elif (step := steps.pop()) not in self.kept and step not in self.refused:
                self.kept.add(step)
                is_replaced = isinstance(step.node, Assignment) and self._is_overridden(step.node)
                names += [(name, step.order) for name in (step.defines if is_replaced else step.reads)]
                steps += [*step.guards, *step.messages, *self._companions(step.order)]

    def _companions(self, order: int) -> list[Step]:
        """What else a statement needs to keep its flow, once it holds a kept step."""
        statement = self._untouched.pop(order, [])
        moves_on = (
            "OPTIND" in each.defines or (each.guards and ARGUMENTS in each.defines) for each in statement
        )
        if not any(moves_on):
            return [each for each in statement if each.kind == "jump" and not _may_be_success(each)]
        # A loop over the script's options: each option keeps its variable, so that none is ignored.
        found = [each for each in statement if each.kind in ("assignment", "jump")]
        tested = {name for each in found for guard in each.guards for name in guard.reads | guard.defines}
        self.parsed_options.update(name for each in found for name in each.defines - tested - {ARGUMENTS})
        return found


def _may_be_success(jump: Step) -> bool:
    """A script may leave because another command has done the work, as after it has submitted itself."""
    follows_setup = bool(jump.guards) and jump.guards[-1].kind == "environment"
    return flat(jump.text).split() in (["exit"], ["exit", "0"], ["exit", "$?"]) and not follows_setup


def _lists_files(step: Step) -> bool:
    """Whether a pattern gives the elements of an array, or the turns of a loop."""
    if isinstance(step.node, Assignment):
        return bool(globs(word for _, word in step.node.elements or ()))
    return bool(step.defines) and isinstance(step.node, list) and bool(globs(step.node))


def _reads_outside(tree: object) -> bool:
    """Whether its value depends on the machine, or on where the script lies."""
    return any(
        isinstance(item, Substitution)
        or (isinstance(item, ParameterExpansion) and item.name in ("0", "BASH_SOURCE"))
        for item in walk(tree)
    )
