"""Follows a script's commands without starting any."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial

from cfgx.base.files import Files
from cfgx.base.values import Unknown
from cfgx.syntax.shell import slurm
from cfgx.syntax.shell.arithmetic import Number
from cfgx.syntax.shell.assignments import Assigner
from cfgx.syntax.shell.builtins import BUILTINS, declare
from cfgx.syntax.shell.conditions import Malformed, TestCommand
from cfgx.syntax.shell.control import Control, Jump, Step, assuming, negated
from cfgx.syntax.shell.nodes import (
    Assignment,
    Case,
    Chain,
    CommandList,
    For,
    FunctionDefinition,
    If,
    Node,
    Parts,
    Redirect,
    Redirected,
    Simple,
    Test,
    While,
)
from cfgx.syntax.shell.programs import start_program
from cfgx.syntax.shell.results import Command, Directive, Word
from cfgx.syntax.shell.scanner import Scanner
from cfgx.syntax.shell.text import Text, flat, size


class Shell(Control, Assigner):
    """Follows one script, and records the programs that it would start."""

    def __init__(self, path: str, files: Files, given: Mapping[str, str]) -> None:
        super().__init__(path, files, given)
        self.commands = []
        self.waiting = []
        self.sbatch: dict[str, Directive] = {}
        self.shadowed = []
        self.outer: tuple[Word, ...] = ()
        self.open_files: tuple[str, ...] = (path,)

    def parse(self, text: Text) -> Node:
        position = self.position
        self.budget.spend(5 + size(text) // 200 + len(text) // 20)
        node = Scanner(text or self.say(""), self.budget).script()
        self.budget.position = position
        return node

    def submit(self, script: Text, options: Sequence[Word] = ()) -> None:
        """Set what Slurm would for this script, with these options of `sbatch`."""
        self.sbatch.update(slurm.directives(script) | slurm.options(options))
        slurm.export(self, self.sbatch)

    def record(self, command: Command, fields: list[Text]) -> None:
        self.commands.append(command)

    def run(self, node: Node) -> Number:
        self.budget.spend()
        if isinstance(node, Simple):
            self.status = self.run_simple(node)
        else:
            with self.budget:
                self.status = self.run_compound(node)
        return self.status

    def run_compound(self, node: Node) -> Number:
        match node:
            case CommandList("(", body):
                return self.subshell(partial(self.run, body[0]))
            case CommandList("&", body):
                self.subshell(partial(self.run, body[0]))
            case CommandList("!", body):
                return negated(self.run(body[0]))
            case CommandList("|", body):
                return self.pipeline(body)
            case CommandList(_, body):
                status: Number = 0
                for command in body:
                    status = self.run(command)
                return status
            case If():
                return self.run_if(node)
            case Chain():
                return self.run_chain(node)
            case Case():
                return self.run_case(node)
            case For():
                return self.run_for(node)
            case While():
                return self.run_while(node)
            case Test():
                self.budget.position, self.assumed = node.position, ()
                return assuming(self.run_test(node), self.assumed)
            case Redirected(inner, redirects):
                return self.redirected(redirects, partial(self.run, inner))
            case FunctionDefinition(name, inner):
                self.budget.spend(len(self.state.functions) // 100)
                self.state.functions = {**self.state.functions, name: inner}
        return 0

    def run_test(self, node: Test) -> Number:
        if node.arithmetic:
            return self.settled(negated(self.calculate(self.text(node.words[0]))))
        return self.check(node.words, extended=True)

    def check(self, words: list[Parts], extended: bool) -> Number:
        try:
            truth = TestCommand(self, words, extended).truth()
        except Malformed:
            return 2
        return self.settled(truth if isinstance(truth, Unknown) else int(not truth))

    def subshell(self, body: Step) -> Number:
        """Only what it prints and the files that it writes outlive a subshell."""
        before = self.fork()
        scopes = self.loops, self.shadowed, self.exports_all, self.waiting
        self.loops, self.shadowed, self.waiting = 0, [{} for _ in self.shadowed], []
        try:
            return self.land("return", body)[0]
        except Jump as jump:
            return jump.status
        finally:
            before.output, before.contents, before.written = (
                self.state.output,
                self.state.contents,
                self.state.written,
            )
            self.state = before
            self.loops, self.shadowed, self.exports_all, self.waiting = scopes

    def captured(self, body: Step) -> Text:
        outer, self.state.output = self.state.output, ()
        self.status = self.subshell(body)
        printed, self.state.output = self.state.output, outer
        return printed or ()

    def substitute(self, body: Node) -> Text:
        before = self.assumed, self.passes_arguments, self.target
        printed = self.captured(partial(self.run, body))
        self.assumed, self.passes_arguments, self.target = before
        return printed

    def pipeline(self, commands: list[Node]) -> Number:
        outer = self.state.input
        for command in commands[:-1]:
            printed = self.captured(partial(self.run, command))
            self.state.input = printed
        status = self.subshell(partial(self.run, commands[-1]))
        self.state.input = outer
        return status

    def redirected(self, redirects: list[Redirect], body: Step) -> Number:
        position = self.position
        before = self.state.input, self.state.output
        destination: tuple[Text, bool] | None = None
        reads = writes = False
        for redirect in redirects:
            operator, target = redirect.operator, self.text(redirect.target)
            if operator[0] == "<" and redirect.descriptor in ("", "0"):
                reads = True
                if operator.startswith("<<"):
                    self.state.input = target + self.say("\n") if operator == "<<<" else target
                else:
                    self.state.input = self.file_or_gap(target)
            elif operator[0] != "<" and redirect.descriptor in ("", "1"):
                writes = True
                destination = None if operator == ">&" else (target, operator.endswith(">>"))
        if writes:
            self.state.output = () if destination else None
        try:
            return body()
        finally:
            self.budget.position = position
            if destination:
                self.write_file(destination[0], self.state.output or (), destination[1])
            self.state.input = before[0] if reads else self.state.input
            self.state.output = before[1] if writes else self.state.output

    def file_or_gap(self, name: Text) -> Text:
        content = self.read_file(name)
        return self.unknowable(f"{self.word(name).shown} is not here", "file") if content is None else content

    def run_simple(self, node: Simple) -> Number:
        self.budget.position, self.assumed, self.passes_arguments = node.position, (), False
        fields: list[Text] = []
        declared: list[Text | Assignment] = []
        for word in node.words:
            expanded = [] if isinstance(word, Assignment) else self.fields(word)
            fields.extend(expanded)
            declared.extend([word] if isinstance(word, Assignment) else expanded)
        self.budget.check_count(len(fields))
        if not fields:
            status = self.status
            for assignment in node.assignments:
                self.assign(assignment)
            if node.redirects:
                self.redirected(node.redirects, self.copy_input)
            return 0 if self.status is status or not self.testing else self.status
        hidden = {
            assignment.name: self.state.variables.get(assignment.name) for assignment in node.assignments
        }
        exported = self.state.exported
        for assignment in node.assignments:
            self.assign(assignment)
            self.state.exported |= {assignment.name}
        self.budget.position = node.position
        assumed = self.assumed
        body = partial(self.dispatch, fields)
        if len(declared) > len(fields):
            body = partial(declare, self, declared)
        try:
            status = self.redirected(node.redirects, body) if node.redirects else body()
        finally:
            self.restore(hidden)
            if hidden:
                self.state.exported -= hidden.keys() - exported
        return assuming(status, assumed + self.assumed) if flat(fields[0]) in ("[", "test") else status

    def copy_input(self) -> int:
        """`$(<file)`."""
        self.emit(self.state.input or ())
        return 0

    def dispatch(self, fields: list[Text]) -> Number:
        name = flat(fields[0])
        doubt = fields[0][0].condition
        if name in self.state.functions:
            return self.call(self.state.functions[name], fields[1:])
        if name in BUILTINS and doubt is None:
            return BUILTINS[name](self, fields)
        return start_program(self, fields)

    def call(self, body: Node, arguments: list[Text] | None) -> Number:
        """Run a function, or with its own `arguments` or None, a sourced file."""
        state = self.state
        before = state.arguments, state.next_argument
        if arguments is not None:
            state.arguments = tuple(arguments)
            state.next_argument = state.next_argument if self.passes_arguments else None
            self.shadowed.append({})
        try:
            with self.budget:
                return self.land("return", partial(self.run, body))[0]
        finally:
            if arguments is not None:
                self.restore(self.shadowed.pop())
                self.state.arguments, self.state.next_argument = before
