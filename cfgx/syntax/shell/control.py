"""Branches and loops. Where a test is unknown, every side is followed and the outcomes are merged."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple

from cfgx.base.values import Unknown, first_unknown
from cfgx.syntax.shell import patterns
from cfgx.syntax.shell.arithmetic import Number
from cfgx.syntax.shell.expansion import Expander
from cfgx.syntax.shell.limits import MAX_LOOP_STEPS
from cfgx.syntax.shell.nodes import Assignment, Case, Chain, For, If, Node, Parts, Simple, While, bare
from cfgx.syntax.shell.results import Command
from cfgx.syntax.shell.state import ShellState
from cfgx.syntax.shell.text import HOLE, Text, both, flat, known, unset_names

Step = Callable[[], Number]


class Assumed(int):
    """An exit status that rests on `names` being unset; `#` stands for the script's arguments."""

    names: tuple[str, ...] = ()


def assuming(status: Number, names: tuple[str, ...]) -> Number:
    if not names or isinstance(status, Unknown):
        return status
    assumed = Assumed(status)
    assumed.names = (*assumptions(status), *names)
    return assumed


def assumptions(status: Number) -> tuple[str, ...]:
    return status.names if isinstance(status, Assumed) else ()


def negated(status: Number) -> Number:
    return status if isinstance(status, Unknown) else assuming(int(not status), assumptions(status))


class Jump(Exception):
    """`exit`, `return`, `break` or `continue`."""

    def __init__(self, kind: str, status: Number = 0, levels: int = 1) -> None:
        self.kind = kind
        self.status = status
        self.levels = levels

    @property
    def gives_up(self) -> bool:
        return self.kind == "exit" or (
            self.kind == "return" and isinstance(self.status, int) and self.status != 0
        )


class BranchEnd(NamedTuple):
    """How one side of an undecided test ended."""

    state: ShellState
    status: Number
    test: Unknown | None
    jump: Jump | None = None


class Control(Expander):
    """The part of the shell that follows branches, loops and jumps."""

    condition: Unknown | None = None
    testing = False
    """Whether a program's exit status decides a branch; elsewhere programs are taken to succeed."""
    loops = 0
    assuming = 0
    commands: list[Command]
    waiting: list[BranchEnd]
    """Sides that jumped under an unknown test; they are merged in where the jump lands."""

    @abstractmethod
    def run(self, node: Node) -> Number:
        """Follow one command, and give its exit status."""

    def is_certain(self) -> bool:
        """Whether no unknown test and no assumption led here."""
        return self.condition is None and not self.assuming

    def test(self, node: Node) -> Number:
        before, self.testing = self.testing, True
        try:
            return self.run(node)
        finally:
            self.testing = before

    def named(self, status: Number) -> Number:
        """Give a test that no variable settles a name of its own."""
        if not isinstance(status, Unknown) or status.inputs:
            return status
        name = f"test@{(status.position or self.position).line}"
        return Unknown(status.reason, status.position, (name,))

    def settled(self, status: Number) -> Number:
        """The status of one command, or what `--set test@LINE=true` says of it."""
        if isinstance(status, Unknown) and (name := f"test@{self.position.line}") in self.given:
            self.used.add(name)
            return int(self.given[name].lower() in ("false", "no", "0", ""))
        return self.named(status)

    def choose(self, arms: Iterable[tuple[Step, Step]], otherwise: Step) -> Number:
        """Run the body of the first arm whose test holds."""
        outcomes: list[BranchEnd] = []
        outer = self.condition
        doubt: Unknown | None = None
        passed_over: tuple[ShellState, Step, tuple[str, ...]] | None = None
        always: tuple[Step, Step] = (int, otherwise)
        try:
            for test, body in (*arms, always):
                status = self.named(test())
                names = assumptions(status)
                if isinstance(status, Unknown):
                    doubt = both(doubt, status)
                    self.condition = both(outer, doubt)
                    rest = self.fork()
                    outcomes.append(self.attempt(body, doubt))
                    self.state = rest
                elif status != 0:
                    passed_over = (self.fork(), body, names) if names else passed_over
                elif not names and not outcomes and passed_over is None:
                    return body()
                else:
                    before, started = self.fork(), len(self.commands)
                    self.assuming += 1
                    outcome = self.attempt(body, doubt)
                    self.assuming -= 1
                    # A usage guard: the script would stop here, so what it guards must be set after all.
                    if outcome.jump and outcome.jump.gives_up and not self.has_started_python(started):
                        if names:
                            self.resume(before, names, started)
                            continue
                        if passed_over is not None:
                            self.resume(passed_over[0], passed_over[2], started)
                            outcome = self.attempt(passed_over[1], doubt)
                    names += passed_over[2] if passed_over else ()
                    outcomes.append(outcome._replace(status=assuming(outcome.status, names)))
                    break
        finally:
            self.condition = outer
        return self.join(outcomes)

    def has_started_python(self, since: int) -> bool:
        return any(word.shown.endswith(".py") for command in self.commands[since:] for word in command.words)

    def resume(self, state: ShellState, names: tuple[str, ...], started: int) -> None:
        self.state = state
        del self.commands[started:]
        for name in names:
            self.defaulted.pop(name, None)

    def fork(self) -> ShellState:
        self.budget.spend(2 + len(self.state.variables) // 200)
        return self.state.copy()

    def attempt(self, body: Step, test: Unknown | None) -> BranchEnd:
        try:
            status = body()
        except Jump as jump:
            return BranchEnd(self.state, jump.status, test, jump)
        return BranchEnd(self.state, status, test)

    def join(self, outcomes: list[BranchEnd]) -> Number:
        going_on = [outcome for outcome in outcomes if outcome.jump is None]
        jumped = [outcome for outcome in outcomes if outcome.jump and not outcome.jump.gives_up]
        if going_on:
            self.waiting.extend(jumped)
            return self.merge(going_on)
        last = jumped.pop() if jumped else outcomes[-1]
        self.waiting.extend(jumped)
        self.state = last.state
        assert last.jump is not None
        raise last.jump

    def merge(self, outcomes: list[BranchEnd]) -> Number:
        self.state, status, test, _ = outcomes[0]
        for outcome in outcomes[1:]:
            test = both(test, outcome.test)
            assert test is not None
            self.budget.spend(len(self.state.variables) // 20)
            self.budget.spend(self.state.absorb(outcome.state, test, self.position) // 8)
            if isinstance(status, Unknown) or isinstance(outcome.status, Unknown):
                unknown = first_unknown((test, status, outcome.status))
                status = test if unknown is None else unknown
            elif (status == 0) != (outcome.status == 0):
                status = test
        return status

    def land(self, kind: str, body: Step) -> tuple[Number, bool]:
        """Run `body` and catch its jumps of `kind`; also tell whether any side jumped."""
        start = len(self.waiting)
        outcome = self.attempt(body, None)
        sides = [*self.waiting[start:], outcome]
        del self.waiting[start:]
        landed = []
        for side in sides:
            jump = side.jump
            if jump is None or (jump.kind == kind and jump.levels == 1):
                landed.append(side)
                continue
            if kind == "break" and jump.levels > 1:
                jump.levels -= 1
            if side is not outcome:
                self.waiting.append(side)
        if not landed:
            assert outcome.jump is not None
            raise outcome.jump
        if outcome.jump and landed[-1] is not outcome and not outcome.jump.gives_up:
            self.waiting.append(outcome._replace(test=landed[0].test))
        return self.merge(landed), any(side.jump for side in landed)

    def run_if(self, node: If) -> Number:
        arms = [(partial(self.test, test), partial(self.run, body)) for test, body in node.arms]
        return self.choose(arms, int if node.otherwise is None else partial(self.run, node.otherwise))

    def run_chain(self, node: Chain) -> Number:
        status = self.run(node.first)
        for operator, command in node.rest:
            status = self.run_link(status, operator == "&&", command)
        return status

    def run_link(self, status: Number, on_success: bool, command: Node) -> Number:
        runs = status if on_success else negated(status)
        skipped = status if isinstance(status, int) and (status != 0) == on_success else int(on_success)
        result = self.choose([(lambda: runs, partial(self.run, command))], lambda: int(skipped))
        return assuming(result, assumptions(status))

    def run_case(self, node: Case) -> Number:
        self.budget.position = node.position
        subject = self.text(node.subject)

        def body(index: int) -> Number:
            while node.arms[index][2] and index + 1 < len(node.arms):
                self.run(node.arms[index][1])
                index += 1
            return self.run(node.arms[index][1])

        arms = [(partial(self.matches, subject, arm[0]), partial(body, i)) for i, arm in enumerate(node.arms)]
        return self.choose(arms, int)

    def matches(self, subject: Text, words: list[Parts]) -> Number:
        string, doubt = known(subject), None
        for word in words:
            pattern = self.pattern(word)
            if pattern == "*":
                return 0
            if pattern == "" and unset_names(subject):
                self.take_as_unset(unset_names(subject))
                return assuming(0, unset_names(subject))
            if isinstance(string, Unknown) or isinstance(pattern, Unknown):
                doubt = first_unknown((string, pattern))
            elif patterns.matcher(pattern, self.budget)(string):
                return 0
        return 1 if doubt is None else doubt

    def loop(self, body: Step) -> Number:
        self.loops += 1
        try:
            return self.land("break", body)[0]
        finally:
            self.loops -= 1

    def iteration(self, body: Node, number: int) -> Number:
        if number >= MAX_LOOP_STEPS:
            raise self.budget.exceeded("this loop runs", MAX_LOOP_STEPS, "times")
        return self.land("continue", partial(self.run, body))[0]

    def run_for(self, node: For) -> Number:
        self.budget.position = node.position
        items = list(self.loop_items(node))

        def once(number: int, item: Text) -> Number:
            self.budget.position = node.position
            self.store(node.name, tuple(piece._replace(condition=None) for piece in item))
            return self.iteration(node.body, number)

        def every() -> Number:
            status: Number = 0
            for number, (item, doubt) in enumerate(items):
                if doubt is None:
                    status = once(number, item)
                else:
                    status = self.choose([(partial(self.named, doubt), partial(once, number, item))], int)
            return status

        return self.loop(every)

    def loop_items(self, node: For) -> Iterator[tuple[Text, Unknown | None]]:
        """Each item, and why the number of turns that it stands for is unknown."""
        if node.name in self.given:
            self.used.add(node.name)
            yield self.say(self.given[node.name]), None
            return
        for word in node.words:
            for item in self.fields(word):
                if "*" in flat(item) and any(patterns.is_glob(bare((part,)) or "") for part in word):
                    reason = f"{self.word(item).shown} lists files of the training machine"
                    item = self.derived(Unknown(reason, node.position), node.name)
                yield item, item[0].hole if flat(item) == HOLE else self.word(item).condition

    def run_while(self, node: While) -> Number:
        words = node.test.words if isinstance(node.test, Simple) else []
        endless = [bare(word) for word in words if not isinstance(word, Assignment)] in (["true"], [":"])

        def turn(number: int) -> Number:
            self.budget.position = node.position
            status = self.iteration(node.body, number)
            if node.step is not None:
                self.run(node.step)
            return status

        def every() -> Number:
            status: Number = 0
            previous: list[list[str]] = []
            for number in range(MAX_LOOP_STEPS + 1):
                started, waiting = len(self.commands), len(self.waiting)
                test = self.test(node.test)
                if isinstance(test, Unknown):
                    return self.choose([(partial(self.named, test), partial(turn, number))], int)
                if test != 0:
                    break
                status = turn(number)
                programs = [[word.shown for word in command.words] for command in self.commands[started:]]
                if endless and programs and programs == previous:
                    del self.commands[started:]  # A loop that restarts the same programs for ever.
                    break
                if endless and len(self.waiting) > waiting:
                    break
                previous = programs
            return status

        return self.loop(every)
