"""What leads to a source's launch: the statements before it, and the shells around it."""

from __future__ import annotations

import os
from typing import NamedTuple

from cfgx.job.job import Job
from cfgx.job.launch import Launch
from cfgx.job.launch.finding import find_call
from cfgx.job.launch.launchers import LAUNCHER_PROGRAMS
from cfgx.syntax.shell import nodes
from cfgx.syntax.shell.reading import follow
from cfgx.syntax.shell.text import Indexed, Text, flat, literal, size
from cfgx.syntax.shell.tracing import Frame, Start, Tracer, all_expansions
from cfgx.syntax.shell.usage import globs, names_read, plain_words
from cfgx.translator.launch.lowering import Lowering, Scope
from cfgx.translator.launch.steps import Block, Item, Joined, Step, steps_in
from cfgx.translator.launch.variables import CHECKS, DEFAULT_OUTPUT, GIVEN_OUTPUT, OPTIONS, OWN, SAVED
from cfgx.translator.read import SETUP_MODULE
from cfgx.translator.resuming import START


class Option(NamedTuple):
    """A flag of a command, with the fields of its values."""

    flag: str
    values: list[Text]

    @property
    def name(self) -> str:
        return normal_flag(self.flag)


def normal_flag(flag: str) -> str:
    return flag.lstrip("-").replace("-", "_")


def options_in(fields: list[Text]) -> list[Option]:
    """Fields before the first flag are the values of an option without a name."""
    found = [Option("", [])]
    for field in fields:
        flag, equals, _ = flat(field).partition("=")
        if not flag.startswith("-") or not flag.lstrip("-")[:1].isalpha():
            found[-1].values.append(field)
        else:
            found.append(Option(flag, [Indexed(field).cut(len(flag) + 1, size(field))] if equals else []))
    return found


def source_script(job: Job) -> SourceScript | None:
    """None for a job that has no launch script."""
    launch = job.chosen
    if launch is None and os.path.basename(job.source.path) == SETUP_MODULE:
        job = job.script_beside or job
        launch = next(iter(job.launches), None)
    return None if launch is None else SourceScript(job, launch)


class SourceScript:
    def __init__(self, job: Job, launch: Launch) -> None:
        self.job, self.launch = job, launch
        self.is_written = DEFAULT_OUTPUT in job.source.text.split("\n")
        self.tracer = tracer = follow(Tracer, job.source, job.files, job.given, LAUNCHER_PROGRAMS)
        at = next(
            i for i, each in enumerate(job.shell.commands) if any(w is launch.script for w in each.words)
        )
        last = next(start for start in reversed(tracer.starts) if start.command is tracer.commands[at])
        outer = {id(start.frames[-1]): start for start in tracer.starts}
        self.starts: list[Start] = [outer[id(frame)] for frame in last.frames[:-1] if id(frame) in outer]
        """The command of each level: those that start an inner shell, and then the launch."""
        self.starts.append(last)
        call = find_call(last.command.words)
        assert call is not None
        self.wrapping = [
            start.fields[: len(inner.command.outer) - len(start.command.outer)]
            for start, inner in zip(self.starts, self.starts[1:], strict=False)
        ] + [last.fields[: call.start]]
        """For each level, the fields before the inner shell or the launcher."""
        self.launcher_options = options_in(last.fields[call.start : call.script])[1:]
        self.program = last.fields[call.script]
        self.options = options_in(last.fields[call.script + 1 :])
        self.variables = {name: value for start in self.starts for name, value in start.variables.items()}
        self.statements: list[Item] = []
        self.passed_over: list[Step] = []
        """What runs after the launch or beside it."""
        self.deciding: set[str] = set()
        """The variables that the launch's commands read, and those of the tests that lead to it."""
        self.redirected: list[nodes.Simple] = []
        self.around: list[tuple[str, Step]] = []
        """The loops and tests that hold the launch, each with its keyword."""
        self.globs: set[str] = set()
        """The patterns in the launch's own words, and in arrays."""
        self.guards: list[tuple[str, str, str]] = []
        """The checks of a written launch.sh: a function, a variable and a detail each."""
        self.in_background = any(
            isinstance(frame.node, nodes.CommandList) and frame.node.kind == "&" for frame in last.frames
        )
        wanted = {name for field in last.fields for each in all_expansions(field) for name in each.seen}
        self._lowering = Lowering(tracer, wanted)
        self._descend(last.frames)
        self.statements = [item for item in self.statements if not self._is_scaffolding(item)]
        for order, item in enumerate(self.statements):
            for step in steps_in(item):
                step.order = order
        self.steps = list(steps_in(Block(self.statements)))
        arrays = (step.node.elements for step in self.steps if isinstance(step.node, nodes.Assignment))
        self.globs |= globs(word for elements in arrays for _, word in elements or ())

    def option(self, flag: str) -> Option | None:
        """The last of the train script's arguments with this flag."""
        return next((each for each in reversed(self.options) if each.name == normal_flag(flag)), None)

    def _descend(self, frames: tuple[Frame, ...]) -> None:
        lower, level = self._lowering.lower, 0
        after: list[tuple[list[nodes.Node], Scope]] = []
        for frame, inner in zip(frames, [*frames[1:], None], strict=True):
            node, scope = frame.node, Scope(frame.script_name, level, frame.has_script_arguments)
            if isinstance(node, nodes.Simple):
                self._enter(node, scope)
                level += any(start.frames[-1] is frame for start in self.starts)
            elif isinstance(node, nodes.CommandList) and inner is not None:
                at = next(index for index, each in enumerate(node.body) if each is inner.node)
                self.statements += [lower(each, scope) for each in node.body[:at]]
                self.guards += filter(None, map(self._guard, node.body[:at]))
                after.append((node.body[at + 1 :], scope))
            elif isinstance(node, nodes.Chain) and inner is not None:
                links = [("", node.first), *node.rest]
                at = next(index for index, (_, each) in enumerate(links) if each is inner.node)
                self._add_chain(links[:at], links[at][0] == "&&", scope)
                after.append(([each for _, each in links[at + 1 :]], scope))
            elif isinstance(node, nodes.For):
                once = scope.refusing("launch.sh starts the job once, and not in a loop")
                self.statements.append(self._lowering.loop_head(node, once))
                self.around.append(("for", self._lowering.loop_head(node, once)))
            elif isinstance(node, nodes.While):
                self.around += [("while", step) for step in steps_in(lower(node.test, scope))][:1]
            elif isinstance(node, nodes.If):
                self.around += [
                    ("if", step) for test, _ in node.arms for step in steps_in(lower(test, scope))
                ]
                self.deciding |= names_read([test for test, _ in node.arms])
            elif isinstance(node, nodes.Case):
                self.deciding |= names_read(node.subject)
        for body, scope in reversed(after):
            self.passed_over += steps_in(self._lowering.block(body, scope))

    def _enter(self, node: nodes.Simple, scope: Scope) -> None:
        self.statements += [self._lowering.assignment(each, scope, "export") for each in node.assignments]
        self.deciding |= names_read(node.words)
        self.globs |= globs(node.words)
        if any(each.operator in (">", ">>", "&>", "&>>") for each in node.redirects):
            self.redirected.append(node)

    def _add_chain(self, links: list[tuple[str, nodes.Node]], must_succeed: bool, scope: Scope) -> None:
        """In `a && b && launch`, each command stands alone, and stops the script where it fails."""
        if must_succeed and all(operator != "||" for operator, _ in links):
            for _, node in links:
                item = self._lowering.lower(node, scope)
                first = next(steps_in(item), None)
                if first is None or first.kind not in ("environment", "test"):
                    self.statements.append(item)
                    continue
                at = first.position
                stop = self._lowering.step("jump", (), literal("exit", at), at, scope.under(item), ())
                self.statements.append(Joined([("", item), ("||", stop)]))
        elif links:
            self.statements.append(self._lowering.chain(links, scope))

    def _guard(self, node: nodes.Node) -> tuple[str, str, str] | None:
        words = plain_words(node) if self.is_written and isinstance(node, nodes.Simple) else []
        if len(words) != 4 or words[0] not in CHECKS or not words[1][1:].replace("_", "").isalnum():
            return None
        return None if words[1] == "$SLURM_JOB_NUM_NODES" else (words[0], words[1][1:], words[3])

    def _is_scaffolding(self, item: Item) -> bool:
        """Whether cfgx wrote the statement for its own needs, and will write it again."""
        steps = list(steps_in(item)) if self.is_written else []
        return any(
            step.defines & {*OWN, OPTIONS, SAVED, GIVEN_OUTPUT}
            or (step.reads & {"OUTPUT_DIR", START} and (step.exports or step.kind != "assignment"))
            or (step.exports and step.reads == step.defines and ":?" in step.shown)
            for step in steps
        )
