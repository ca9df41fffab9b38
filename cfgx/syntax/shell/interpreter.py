"""Follows a script's commands without starting any."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from functools import partial

from cfgx.base.files import Files
from cfgx.base.values import Unknown
from cfgx.syntax.shell import schedulers, slurm
from cfgx.syntax.shell.arithmetic import Number
from cfgx.syntax.shell.assignments import Assigner, Saved
from cfgx.syntax.shell.builtins import BUILTINS
from cfgx.syntax.shell.conditions import Malformed, TestCommand
from cfgx.syntax.shell.control import BranchEnd, Control, Jump, Step, assuming, negated
from cfgx.syntax.shell.declarations import declare
from cfgx.syntax.shell.folders import change_folder
from cfgx.syntax.shell.nodes import (
    NOTHING,
    Assignment,
    Case,
    Chain,
    CommandList,
    For,
    FunctionDefinition,
    If,
    Literal,
    Node,
    Opaque,
    ParameterExpansion,
    Parts,
    Redirect,
    Redirected,
    Simple,
    Substitution,
    Test,
    While,
    bare,
)
from cfgx.syntax.shell.programs import start_program
from cfgx.syntax.shell.results import Command, Directive, Hole, StartingFolder, Word
from cfgx.syntax.shell.scanner import Scanner
from cfgx.syntax.shell.text import HOLE, Text, flat, gap, known, size, unset_names
from cfgx.syntax.shell.touching import WRITE_FILES
from cfgx.syntax.shell.traps import doubt_assigned, run_alias, run_exit_trap, watch_traps
from cfgx.syntax.shell.usage import names_assigned, plain, plain_words, walk
from cfgx.syntax.shell.variables import Presumed
from cfgx.syntax.shell.wrappers import SHELLS

_CHANGE_NOTHING = frozenset({"exec", "true", "false", ":", "wait", "echo"})
_LIST_FILES = frozenset({"echo", "printf", "set"})
_PRINT = frozenset({"echo", "cat", "jq", "envsubst"})


class Shell(Control, Assigner):
    """Follows one script, and records the programs that it would start."""

    def __init__(self, path: str, files: Files, given: Mapping[str, str]) -> None:
        super().__init__(path, files, given)
        self.commands = []
        self.waiting = []
        self.exited = []
        self.called_if: Unknown | None = None
        """The unknown test under which the running function was called."""
        self.script: Node = NOTHING
        self.abandoned: list[BranchEnd] = []
        """How things stood where an error makes bash skip to the script's next top-level line."""
        self.stops_alone = False
        """Whether `set -e` would end only the running subshell. A whole script is read on past a failure."""
        self.joined_streams: frozenset[str] = frozenset()
        """The descriptors that lead to the output, after `2>&1`."""
        self.sbatch: dict[str, Directive] = {}
        self.start: StartingFolder | None = None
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
        stated = slurm.directives(script) | slurm.options(options)
        self.sbatch.update(stated)
        if (folder := stated.get("chdir")) and "${" not in folder.value:
            change_folder(self, self.say(folder.value))
        slurm.export(self, self.sbatch)
        schedulers.enter_job(self, script, self.sbatch)

    def record(self, command: Command, fields: list[Text]) -> None:
        self.commands.append(command)

    def run_script(self, node: Node) -> Number:
        before = self.script, self.abandoned
        self.script, self.abandoned = node, []
        try:
            return self.run(node)
        finally:
            self.script, self.abandoned = before

    def abandon(self, reason: Unknown) -> None:
        (self.exited if self.subshells else self.abandoned).append(BranchEnd(self.fork(), 1, reason))

    def run(self, node: Node) -> Number:
        self.budget.spend()
        if isinstance(node, Simple):
            self.status = self.run_simple(node)
        else:
            with self.budget:
                self.status = self.run_compound(node)
        if self.stops_alone and not self.testing and self.followed_by is None:
            self.exit_on_error(node, self.status)
        return self.status

    def exit_on_error(self, node: Node, status: Number) -> None:
        def leave() -> Number:
            raise Jump("exit", 1)

        # The tests without a span are the parts of `for ((...))`.
        is_command = (isinstance(node, Simple | Test) and node.span is not None) or (
            isinstance(node, CommandList) and node.kind in "(|"
        )
        enabled = self.option("errexit")
        if is_command and enabled is not False and (status != 0 or isinstance(status, Presumed)):
            fails = status.doubt if isinstance(status, Presumed) else negated(status)
            self.choose([(lambda: fails if enabled is True else enabled, leave)], int)
            self.status = 0

    def changes_state(self, node: Node) -> bool:
        for item in walk(node, substitutions=False):
            if isinstance(item, Simple):
                program = plain_words(item)[0] if item.words else ""
                if not program or program in self.state.functions or program in WRITE_FILES | SHELLS:
                    return True
                if program in _PRINT and (item.redirects or self.state.output is not None):
                    return True
                if program.endswith(".sh") or (program in BUILTINS and program not in _CHANGE_NOTHING):
                    return True
        return bool(names_assigned(node))

    def run_compound(self, node: Node) -> Number:
        match node:
            case CommandList("(", body):
                return self.subshell(partial(self.run, body[0]))
            case CommandList("&", body):
                self.subshell(partial(self.run_apart, body[0]))
            case CommandList("!", body):
                return negated(self.run_before(body[0], NOTHING))
            case CommandList("|", body):
                return self.pipeline(body)
            case CommandList(_, body):
                status: Number = 0
                for command in body:
                    if self.abandoned and node is self.script and _first_line(command) > self.position.line:
                        self.merge([BranchEnd(self.state, 0, None), *self.abandoned])
                        self.abandoned = []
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
                if self.option("allexport") is not False:
                    self.export(f"{name}()")
                watch_traps(self)
        return 0

    def run_test(self, node: Test) -> Number:
        if node.arithmetic:
            return self.settled(negated(self.calculate(self.text(node.words[0]))))
        status = self.check(node.words, extended=True)
        if {"&&", "||"} & set(map(bare, node.words)):
            for name in names_assigned(node.words):
                self.forget("it is assigned in a part of a test that may be skipped", name)
        return status

    def check(self, words: list[Parts], extended: bool) -> Number:
        try:
            truth = TestCommand(self, words, extended).truth()
        except Malformed:
            return 2
        return self.settled(truth if isinstance(truth, Unknown) else int(not truth))

    def subshell(self, body: Step) -> Number:
        """Only what it prints, reads and writes outlives a subshell."""
        before = self.fork()
        scopes = self.loops, self.shadowed, self.waiting, self.exited, self.stops_alone, self.subshells
        condition, self.condition = self.condition, self.reached_if()
        self.loops, self.shadowed, self.waiting, self.exited = 0, [{} for _ in self.shadowed], [], []
        self.subshells += 1
        self.state.traps = {}
        try:
            end = self.attempt(lambda: self.land("return", body)[0], None)
            status = end.status
            self.stops_alone = False
            for side in self.exited:
                if side.state is not self.state and side.test is not None:
                    self.budget.spend(1 + self.state.absorb_output(side.state, side.test, self.position) // 8)
                    status = status if status == side.status == 0 else side.test
            run_exit_trap(self)
            return status
        finally:
            before.output, before.input, before.files = self.state.output, self.state.input, self.state.files
            before.doubt, self.condition = self.state.doubt, condition
            self.state = before
            self.loops, self.shadowed, self.waiting, self.exited, self.stops_alone, self.subshells = scopes

    def reached_if(self) -> Unknown | None:
        """The unknown test that leads here, or under which a `return` or `break` has skipped this."""
        skipping = self.waiting or self.abandoned
        return self.condition if self.condition is not None or not skipping else skipping[-1].test

    def run_apart(self, node: Node) -> Number:
        """A subshell's command whose failure does not end the script."""
        self.stops_alone = self.option("errexit") is not False
        return self.run(node)

    def captured(self, body: Step) -> Text:
        outer, self.state.output = self.state.output, ()
        self.status = self.subshell(body)
        printed, self.state.output = self.state.output, outer
        return printed or ()

    def substitute(self, body: Node) -> Text:
        def run() -> Number:
            if self.option("inherit_errexit") is False:
                self.state.options = {**self.state.options, "errexit": False}
            return self.run_apart(body)

        before = self.assumed, self.passes_arguments, self.target, self.joined_streams
        self.joined_streams = frozenset()
        printed = self.captured(run)
        self.assumed, self.passes_arguments, self.target, self.joined_streams = before
        return printed

    def connect(self, part: Opaque, body: Node) -> Text:
        name = gap(Hole(part.reason, self.position, (), f"PIPE_{self.budget.steps}"), self.position)
        status, outer = self.status, self.state.input
        if part.at.text == "<":
            self.write_file(name, self.substitute(body))
        else:
            self.state.input = name
            self.subshell(partial(self.run_apart, body))
        self.status, self.state.input = status, outer
        return name

    def pipeline(self, commands: list[Node]) -> Number:
        outer = self.state.input
        statuses = []
        for command in commands[:-1]:
            printed = self.captured(partial(self.run_apart, command))
            self.state.input = printed
            statuses.append(self.status)
        last, in_shell = partial(self.run, commands[-1]), self.option("lastpipe")
        test = in_shell if isinstance(in_shell, Unknown) else int(not in_shell)
        status = self.choose([(lambda: test, last)], partial(self.subshell, last))
        self.state.input = outer
        if (pipefail := self.option("pipefail")) is not False and status == 0:
            doubted = (each for each in statuses[::-1] if each != 0 or isinstance(each, Presumed))
            failed = next(doubted, status)
            return failed if pipefail is True or failed is status else pipefail
        return status

    def redirected(self, redirects: list[Redirect], body: Step, lasts: bool = False) -> Number:
        """With `lasts`, as for `exec > FILE`, later commands use the files too."""
        position = self.position
        before = self.state.input, self.state.output, self.joined_streams
        destination: tuple[Text, bool] | None = None
        reads = writes = False
        for redirect in redirects:
            operator, descriptor, target = redirect.operator, redirect.descriptor, self.text(redirect.target)
            is_stream = operator[-1] == "&" and (flat(target).isdecimal() or flat(target) in ("-", HOLE))
            if operator in ("<", "<<", "<<-", "<<<", "<&"):
                if descriptor in ("", "0"):
                    reads = True
                    self.state.input = self.input_from(operator, target)
            elif is_stream and descriptor not in ("", "1"):
                self.joined_streams |= {descriptor} if flat(target) == "1" else set()
            elif is_stream:
                writes |= flat(target) not in ("1", *self.joined_streams)
            elif lasts or operator == "<>" or descriptor not in ("", "1"):
                self.write_file(target, self.derived(Unknown("a redirection writes to it", position)))
            else:
                writes, destination = True, (target, operator.endswith(">>"))
                if not destination[1] and HOLE not in flat(target) and (self.has_file(target)):
                    self.write_file(target, ())  # It is emptied before the command can read it.
        if writes:
            self.state.output = () if destination else None
        try:
            return body()
        finally:
            self.budget.position = position
            if destination:
                self.write_file(destination[0], self.state.output or (), destination[1])
            self.state.input = before[0] if reads and not lasts else self.state.input
            self.state.output = before[1] if writes else self.state.output
            self.joined_streams = before[2]

    def input_from(self, operator: str, target: Text) -> Text:
        if operator == "<&":
            return self.unknowable("it is read from a descriptor", "file")
        if operator == "<":
            return self.file_or_gap(target)
        return target + self.say("\n") if operator == "<<<" else target

    def file_or_gap(self, name: Text) -> Text:
        content = self.read_file(name)
        return (
            self.unknowable(f"{self.word(name).shown} is not found", "file") if content is None else content
        )

    def run_simple(self, node: Simple) -> Number:
        self.budget.position, self.assumed, self.passes_arguments = node.position, (), False
        fields: list[Text] = []
        declared: list[Text | Assignment] = []
        for word in node.words:
            # Other programs' globs stay as they are written, for the launch script that is written from them.
            expand = self.listed if fields and flat(fields[0]) in _LIST_FILES else self.fields
            expanded = [] if isinstance(word, Assignment) else expand(word)
            fields.extend(expanded)
            declared.extend([word] if isinstance(word, Assignment) else expanded)
        self.budget.check_count(len(fields))
        if not fields:
            for assignment in node.assignments:
                self.assign(assignment, self.value_of(assignment))
            parts = (part for assignment in node.assignments for part in assignment.value)
            status = self.status if any(isinstance(part, Substitution) for part in parts) else 0
            if node.redirects:
                self.redirected(node.redirects, self.copy_input)
            return status
        self.doubt_unknown_code(node, fields)
        hidden: dict[str, Saved] = {}
        for assignment in node.assignments:
            value = self.value_of(assignment)
            name = target if isinstance(target := self.resolve(assignment.name), str) else assignment.name
            hidden[name] = hidden.get(name) or self.save(name)
            self.assign(assignment, value)
            self.export(name)
        self.budget.position = node.position
        assumed, program = self.assumed, flat(fields[0])
        body = partial(self.dispatch, fields)
        if len(declared) > len(fields):
            body = partial(declare, self, declared)
        elif program in ("[", "test") and _tests_nothing(node, fields):
            body = partial(int)
        if program in self.state.aliases and self.option("expand_aliases") is not False:
            body = partial(run_alias, self, fields, body)
        try:
            lasts = program == "exec" and len(fields) == 1
            status = self.redirected(node.redirects, body, lasts) if node.redirects else body()
        finally:
            # `X=1 export X` lasts.
            lasting = set(map(flat, fields)) if program in ("export", "readonly") else set()
            self.restore({name: saved for name, saved in hidden.items() if name not in lasting})
        return assuming(status, assumed + self.assumed) if program in ("[", "test") else status

    def doubt_unknown_code(self, node: Simple, fields: list[Text]) -> None:
        """An unknown command may be one of the script's functions or, under `eval`, an assignment."""
        first, program = node.words[0], flat(fields[0])
        if isinstance(first, Assignment) or not isinstance(unknown := known(fields[0]), Unknown):
            return
        name, equals, _ = program.partition("=")
        is_code = any(isinstance(part, Literal) and HOLE in flat(part.text) for part in first)
        if is_code and (equals or all(flat(field) == HOLE for field in fields)):
            self.forget(f"code that is not known may set it ({unknown.reason})", name)
        elif HOLE in program and not unset_names(fields[0]) and not any(".py" in flat(f) for f in fields):
            pattern = program.replace(HOLE, "*")
            bodies = [body for each, body in self.state.functions.items() if fnmatchcase(each, pattern)]
            doubt_assigned(self, bodies, f"a function that may be called sets it ({unknown.reason})")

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

    def hide(self, name: str) -> None:
        is_new = bool(self.shadowed) and name not in self.shadowed[-1]
        super().hide(name)
        if is_new and self.condition is not None and self.condition is not self.called_if:
            # On the test's other side, the function's assignments reach the variable itself.
            self.shadowed[-1][name] = self.shadowed[-1][name]._replace(
                value=self.derived(self.condition, name)
            )

    def call(self, body: Node, arguments: list[Text] | None) -> Number:
        """Run a function, or with its own `arguments` or None, a sourced file."""
        state = self.state
        before = state.arguments, state.next_argument
        if arguments is not None:
            state.arguments = tuple(arguments)
            state.next_argument = state.next_argument if self.passes_arguments else None
            self.shadowed.append({})
        called_if, self.called_if = self.called_if, self.condition
        is_fatal, self.failure_is_fatal = self.failure_is_fatal, self.stops_if_it_fails(body)
        try:
            with self.budget:
                return self.land("return", partial(self.run, body))[0]
        finally:
            self.failure_is_fatal, self.called_if = is_fatal, called_if
            if arguments is not None:
                self.restore(self.shadowed.pop())
                self.state.arguments, self.state.next_argument = before


def _tests_nothing(node: Simple, fields: list[Text]) -> bool:
    """`[ -n $X ]` holds even if X is empty, since `-n` is then the string that is tested."""
    words = node.words[1 : -1 if flat(fields[0]) == "[" else None]
    if len(words) != 2 or isinstance(words[0], Assignment) or isinstance(words[1], Assignment):
        return False
    is_bare = all(isinstance(part, ParameterExpansion) and not part.quoted for part in words[1])
    return plain(words[0]) == "-n" and is_bare and len(fields) > 2 and bool(unset_names(fields[2]))


def _first_line(node: Node) -> int:
    return next((item.position.line for item in walk(node) if isinstance(item, Simple | Test)), 0)
