"""From a script's nodes to steps, each with what it reads and sets, and whether it can be carried."""

from __future__ import annotations

from typing import NamedTuple

from cfgx.base.values import Position
from cfgx.syntax.shell import nodes
from cfgx.syntax.shell.nodes import Assignment, Node, Simple
from cfgx.syntax.shell.scanner import DECLARATIONS
from cfgx.syntax.shell.text import Span, Text, flat, literal
from cfgx.syntax.shell.tracing import Tracer, all_expansions
from cfgx.syntax.shell.usage import ARGUMENTS, names_assigned, names_read, plain, plain_words, walk
from cfgx.translator.launch.effects import SOURCING, Kind, assigned_by, kind_of, side_effect
from cfgx.translator.launch.steps import Arm, Block, Compound, Item, Joined, Step, steps_in
from cfgx.translator.launch.variables import OWN, SET_BY_LAUNCHER, VISIBLE_GPUS

MAX_STEPS = 5_000
_DOES_MORE = "it is not carried over, since it may write files; run it yourself if the job needs it"


class Scope(NamedTuple):
    """Where a node stands."""

    script_name: str
    level: int = 0
    has_script_arguments: bool = True
    guards: tuple[Step, ...] = ()
    refusal: str = ""
    callers: tuple[str, ...] = ()
    """The functions whose body is written out here, in place of a call."""

    def under(self, test: Item) -> Scope:
        return self._replace(guards=(*self.guards, *steps_in(test)))

    def refusing(self, why: str) -> Scope:
        return self._replace(refusal=self.refusal or why)


class _Function(NamedTuple):
    body: Node
    whole: Step | None
    """What a call does, where the function can be carried as it is."""


class Lowering:
    """`wanted` are the variables that the launch reads. A sourced file that sets one is written out."""

    def __init__(self, tracer: Tracer, wanted: set[str]) -> None:
        self.tracer = tracer
        self.wanted = wanted
        self.functions: dict[str, _Function] = {}
        self.count = 0

    def lower(self, node: Node, scope: Scope) -> Item:
        match node:
            case Simple():
                return self.simple(node, scope)
            case nodes.Test():
                return self.head(node.words, node.span, node.position, scope, node)
            case nodes.CommandList(";", body):
                return self.block(body, scope)
            case nodes.CommandList("!", body):
                return Joined([("!", self.lower(body[0], scope))])
            case nodes.CommandList(kind, body):
                return self.subshells(kind, body, scope)
            case nodes.Chain():
                return self.chain([("", node.first), *node.rest], scope)
            case nodes.If():
                return self.branches(node, scope)
            case nodes.Case():
                return self.cases(node, scope)
            case nodes.For():
                head = self.loop_head(node, scope)
                return Compound([Arm("for ", head, "; do", self.lower(node.body, scope.under(head)))], "done")
            case nodes.While():
                scope = scope if node.step is None else scope.refusing("it is inside a counting loop")
                test = self.lower(node.test, scope)
                return Compound(
                    [Arm("while ", test, "; do", self.lower(node.body, scope.under(test)))], "done"
                )
            case nodes.FunctionDefinition():
                return self.function(node, scope)
            case nodes.Redirected():
                has_input = any(each.operator.startswith("<") for each in node.redirects)
                return self.lower(node.body, scope.refusing("it reads a file") if has_input else scope)
        return Block([])

    def step(
        self, kind: Kind, node: object, text: Text, position: Position, scope: Scope, parts: object
    ) -> Step:
        """`parts` are what is expanded when it runs."""
        self.count += 1
        reads, whole = names_read(node), {name for name, each in self.functions.items() if each.whole}
        refusal = scope.refusal or (_DOES_MORE if kind == "other" else side_effect(parts, whole))
        if ARGUMENTS in reads and not scope.has_script_arguments:
            refusal = refusal or "it reads the arguments of an inner script or function"
        for item in walk(node) if whole else ():
            if isinstance(item, Simple) and item.words and (name := plain_words(item)[0]) in whole:
                call = self.functions[name].whole
                reads |= call.reads if call else set()
        # Code in a string may hold text that the shell around it put there.
        reads.update(name for expansion in all_expansions(text) for name in expansion.seen)
        return Step(
            kind=kind,
            text=text,
            node=node,
            position=Position(position.path, position.line),
            script_name=scope.script_name,
            level=scope.level,
            guards=scope.guards,
            reads=reads,
            defines=names_assigned(node),
            refusal=refusal,
        )

    def head(
        self, parts: object, span: Span | None, position: Position, scope: Scope, node: object = None
    ) -> Step:
        scope = scope if span else scope.refusing("it is inside a counting loop")
        return self.step("test", node or parts, span.text if span else (), position, scope, parts)

    def loop_head(self, node: nodes.For, scope: Scope) -> Step:
        head = self.head(node.words, node.span, node.position, scope)
        head.defines.add(node.name)
        return head

    def block(self, body: list[Node], scope: Scope) -> Block:
        items = [self.lower(node, scope) for node in body]
        messages = [item for item in items if isinstance(item, Step) and item.kind == "message"]
        if items and isinstance(items[-1], Step) and items[-1].kind == "jump":
            items[-1].messages = messages
        return Block(items)

    def chain(self, links: list[tuple[str, Node]], scope: Scope) -> Joined:
        found: list[tuple[str, Item]] = []
        for operator, node in links:
            found.append((operator, self.lower(node, scope)))
            scope = scope.under(found[-1][1])
        return Joined(found)

    def subshells(self, kind: str, body: list[Node], scope: Scope) -> Item:
        """What they set does not last, so they matter only as a test."""
        items = [self.lower(node, scope) for node in body]
        for step in steps_in(Block(items)):
            step.defines, step.exports = set(), False
            step.kind = step.kind if step.kind in ("other", "message", "folder") else "test"
            step.in_background |= kind == "&"
        if kind in ("(", "&"):
            return Compound([Arm("(", None, "", Block(items))], ")")
        return Joined([("|" if index else "", item) for index, item in enumerate(items)])

    def branches(self, node: nodes.If, scope: Scope) -> Compound:
        arms: list[Arm] = []
        for test, body in node.arms:
            head = self.lower(test, scope)
            scope = scope.under(head)
            arms.append(Arm("elif " if arms else "if ", head, "; then", self.lower(body, scope)))
        if node.otherwise is not None:
            arms.append(Arm("else", None, "", self.lower(node.otherwise, scope)))
        return Compound(arms, "fi")

    def cases(self, node: nodes.Case, scope: Scope) -> Compound:
        subject = self.head(node.subject, node.spans[0], node.position, scope)
        arms, scope = [Arm("case ", subject, " in", Block([]))], scope.under(subject)
        for (patterns, body, end), span in zip(node.arms, node.spans[1:], strict=True):
            head = self.head(patterns, span, node.position, scope)
            scope = scope.under(head)
            arms.append(Arm("", head, "", self.lower(body, scope), end))
        return Compound(arms, "esac")

    def function(self, node: nodes.FunctionDefinition, scope: Scope) -> Item:
        """A function is carried whole or not at all. Its steps define `name()`, which each call reads."""
        self.functions.pop(node.name, None)
        body = self.lower(node.body, scope._replace(has_script_arguments=True))
        steps = list(steps_in(body))
        whole = self.summary(steps, scope) if steps and self.is_harmless(steps) else None
        self.functions[node.name] = _Function(node.body, whole)
        if whole is None:
            return Block([])
        whole.reads = (whole.reads - {ARGUMENTS}) | {f"{node.name}()"}
        whole.defines -= {ARGUMENTS}
        for step in steps:
            step.keyword, step.exports = "export" if step.exports else step.keyword, False
            step.kind, step.defines, step.reads = "test", {f"{node.name}()"}, step.reads - {ARGUMENTS}
        return Compound([Arm(f"{node.name}() {{", None, "", body)], "}")

    def is_harmless(self, steps: list[Step]) -> bool:
        special = {*OWN, *SET_BY_LAUNCHER, VISIBLE_GPUS, *self.tracer.given}
        return not any(step.refusal or step.kind == "folder" or step.defines & special for step in steps)

    def summary(self, steps: list[Step], scope: Scope) -> Step:
        is_environment = any(step.exports or step.kind == "environment" for step in steps)
        whole = self.step("environment" if is_environment else "test", (), (), steps[0].position, scope, ())
        for step in steps:
            whole.reads |= step.reads
            whole.defines |= set() if step.keyword.startswith("local") else step.defines
        return whole

    def assignment(self, node: Assignment, scope: Scope, keyword: str = "") -> Step:
        step = self.step("assignment", node, node.span.text if node.span else (), node.position, scope, node)
        options = "".join(keyword.split()[1:])
        step.exports = (keyword.startswith("export") and "n" not in options) or "x" in options
        step.keyword = "" if step.exports or keyword == "readonly" else keyword
        if scope.callers and keyword.startswith("local"):
            step.refusal = "it sets a variable of a function"
        return step

    def declaration(self, node: Simple, scope: Scope) -> Item:
        program, *words = plain_words(node)
        keyword = " ".join([program, *(word for word in words if word.startswith("-"))])
        if not all(word.isidentifier() or word.startswith("-") for word in words) or " -f" in keyword:
            # `export "NAME=$value"`, or `export $(cat FILE)`
            kind: Kind = "environment" if keyword == "export" else "other"
            step = self.step(kind, node, node.span.text, node.position, scope, node.words)
            step.defines |= {name for word in words if (name := word.partition("=")[0]).isidentifier()}
            return step
        steps: list[Item] = []
        for word in node.words[1:]:
            if isinstance(word, Assignment):
                steps.append(self.assignment(word, scope, keyword))
            elif not (name := plain(word)).startswith("-"):
                step = self.assignment(Assignment(name, None, False, (), None, node.position), scope, keyword)
                step.text, step.reads = literal(name, node.position), {name}
                steps.append(step)
        return steps[0] if len(steps) == 1 else Block(steps)

    def simple(self, node: Simple, scope: Scope) -> Item:
        if not node.words and not node.redirects:
            steps: list[Item] = [self.assignment(each, scope) for each in node.assignments]
            return steps[0] if len(steps) == 1 else Block(steps)
        program = plain_words(node)[0] if node.words else ""
        if program in DECLARATIONS:
            return self.declaration(node, scope)
        if program in self.functions:
            return self.call(node, self.functions[program], scope)
        kind = kind_of(node, flat(node.span.text)) if node.words else "other"
        # What `eval` gets from an environment manager has been judged with the command.
        parts = node.redirects if program == "eval" else [node.assignments, node.words, node.redirects]
        step = self.step(kind, node, node.span.text, node.position, scope, parts)
        step.defines = names_assigned(node._replace(assignments=[])) | (
            assigned_by(node) if program else set()
        )
        if program in ("shift", "getopts"):
            step.reads.add(ARGUMENTS)
        if ARGUMENTS in step.reads | step.defines and not scope.has_script_arguments:
            step.refusal = step.refusal or "it reads the arguments of an inner script or function"
            step.defines -= {ARGUMENTS}
        included = self.tracer.parsed.get(id(node))
        if included is not None and (program in SOURCING or (program == "eval" and kind == "other")):
            return self.include(step, included, scope, len(node.words) > 2 and program != "eval")
        return step

    def call(self, node: Simple, function: _Function, scope: Scope) -> Item:
        name = plain_words(node)[0]
        if function.whole is None and name not in scope.callers and self.count < MAX_STEPS:
            inner = scope._replace(has_script_arguments=False, callers=(*scope.callers, name))
            return self.written_out(function.body, inner)
        kind = function.whole.kind if function.whole else "other"
        step = self.step(kind, node, node.span.text, node.position, scope, [node.words, node.redirects])
        step.defines |= function.whole.defines if function.whole else set()
        return step

    def include(self, step: Step, code: Node, scope: Scope, has_arguments: bool) -> Item:
        """A sourced file stays a `source` line if it only sets up the environment: it may hold secrets."""
        inner = scope._replace(has_script_arguments=scope.has_script_arguments and not has_arguments)
        body = self.written_out(code, inner)
        steps = list(steps_in(body))
        if step.kind != "environment":
            return body
        names = {name for each in steps for name in each.defines}
        if _is_installed(steps) or (self.is_harmless(steps) and not names & self.wanted):
            step.defines |= names - OWN
            step.reads.update(name for each in steps for name in each.reads - names)
            return step
        return body

    def written_out(self, body: Node, scope: Scope) -> Item:
        """The body of a function or a sourced file, in place of the command that runs it."""
        item = self.lower(body, scope)
        steps = list(steps_in(item))
        for index, step in enumerate(steps):
            if step.kind == "jump" and step.shown.startswith("return"):
                for later in steps[index:]:
                    later.refusal = (
                        later.refusal or "it follows a `return` in code that is not carried over completely"
                    )
                break
        return item


def _is_installed(steps: list[Step]) -> bool:
    """Whether the sourced file belongs to an environment manager or to the system, and not to the job."""
    paths = {each.position.path for each in steps}
    ends = ("/activate", "/conda.sh", "/mamba.sh", "/.bashrc", "/.profile", "/.bash_profile", "/setup-env.sh")
    return any(f"/{path}".endswith(ends) or path.startswith(("/etc/", "/usr/", "/opt/")) for path in paths)
