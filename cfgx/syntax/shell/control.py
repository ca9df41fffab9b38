"""Branches and loops. Where a test is unknown, every side is followed and the outcomes are merged."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from cfgx.base.values import Unknown, first_unknown
from cfgx.syntax.shell.arithmetic import Number
from cfgx.syntax.shell.expansion import Expander
from cfgx.syntax.shell.limits import MAX_LOOP_STEPS
from cfgx.syntax.shell.nodes import (
    Assignment,
    Case,
    Chain,
    CommandList,
    For,
    If,
    Node,
    Parts,
    Simple,
    While,
    bare,
)
from cfgx.syntax.shell.results import Command, Listing
from cfgx.syntax.shell.state import Array, ShellState
from cfgx.syntax.shell.text import HOLE, Text, both, flat, known, unset_names
from cfgx.syntax.shell.usage import literal_text, plain_words
from cfgx.syntax.shell.variables import Presumed, presuming

Step = Callable[[], Number]
_MAX_UNKNOWN_TURNS = 4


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
    if isinstance(status, Presumed):
        return presuming(int(not status), status.doubt)
    return status if isinstance(status, Unknown) else assuming(int(not status), assumptions(status))


class Jump(Exception):
    """`exit`, `return`, `break` or `continue`."""

    def __init__(self, kind: str, status: Number = 0, levels: int = 1, is_fatal: bool = False) -> None:
        self.kind = kind
        self.status = status
        self.levels = levels
        self.gives_up = kind == "exit" or (is_fatal and isinstance(status, int) and status != 0)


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
    followed_by: Node | None = None
    """What `&&` or `||` would run after the current command."""
    failure_is_fatal = True
    """Whether the script ends if the running function returns a failure."""
    subshells = 0
    repeating = False
    """Whether a loop's body is followed again, only to find what else it may change."""
    exited: list[BranchEnd]
    """Sides that left the running subshell under an unknown test."""
    loops = 0
    assuming = 0
    commands: list[Command]
    waiting: list[BranchEnd]
    """Sides that jumped under an unknown test; they are merged in where the jump lands."""

    @abstractmethod
    def run(self, node: Node) -> Number:
        """Follow one command, and give its exit status."""

    @abstractmethod
    def changes_state(self, node: Node) -> bool:
        """Whether it may do more than start programs."""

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
                    gives_up = outcome.jump and outcome.jump.gives_up and not self.subshells
                    if gives_up and not self.has_started_python(started):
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
        self.exited.extend(end for end in outcomes if end.jump and end.jump.gives_up and end.test is not None)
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
            elif isinstance(outcome.status, Presumed):
                status = outcome.status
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
        if outcome.jump and landed[-1] is not outcome:
            (self.exited if outcome.jump.gives_up else self.waiting).append(
                outcome._replace(test=landed[0].test)
            )
        return self.merge(landed), any(side.jump for side in landed)

    def run_if(self, node: If) -> Number:
        arms = [(partial(self.test, test), partial(self.run, body)) for test, body in node.arms]
        return self.choose(arms, int if node.otherwise is None else partial(self.run, node.otherwise))

    def run_chain(self, node: Chain) -> Number:
        following = [*(command for _, command in node.rest), self.followed_by]
        status = self.run_before(node.first, following[0])
        for (operator, command), after in zip(node.rest, following[1:], strict=True):
            on_success = operator == "&&"
            if isinstance(status, Presumed) and (not on_success or status or self.changes_state(command)):
                status = self.settled(status.doubt)
            status = self.run_link(status, on_success, partial(self.run_before, command, after))
        return status

    def run_before(self, node: Node, following: Node | None) -> Number:
        before, self.followed_by = self.followed_by, following
        try:
            return self.run(node)
        finally:
            self.followed_by = before

    def run_link(self, status: Number, on_success: bool, command: Step) -> Number:
        runs = status if on_success else negated(status)
        skipped = status if isinstance(status, int) and (status != 0) == on_success else int(on_success)
        result = self.choose([(lambda: runs, command)], lambda: int(skipped))
        if isinstance(status, Presumed) and result == 0:
            return status
        return assuming(result, assumptions(status))

    def stops_if_it_fails(self, body: Node) -> bool:
        """Whether there is no launch if the function or file that is called now returns a failure."""
        if self.testing or self.subshells:
            return False
        if self.followed_by is not None:
            last = self.followed_by
            last = last.body[-1] if isinstance(last, CommandList) and last.kind == ";" and last.body else last
            if isinstance(last, Simple) and plain_words(last)[:1] == ["exit"]:
                return True
        elif self.option("errexit") is True:
            return True
        text = literal_text(body)
        self.budget.spend(len(text) // 200)
        return ".py" in text

    def run_case(self, node: Case) -> Number:
        self.budget.position = node.position
        subject = self.text(node.subject)

        def body(index: int) -> Number:
            while node.arms[index][2] == ";&" and index + 1 < len(node.arms):
                self.run(node.arms[index][1])
                index += 1
            status = self.run(node.arms[index][1])
            return from_arm(index + 1) if node.arms[index][2] == ";;&" else status

        def from_arm(first: int) -> Number:
            arms = list(enumerate(node.arms))[first:]
            with self.budget:
                return self.choose(
                    [(partial(self.matches, subject, arm[0]), partial(body, i)) for i, arm in arms], int
                )

        return from_arm(0)

    def matches(self, subject: Text, words: list[Parts]) -> Number:
        string, doubt = known(subject), None
        for word in words:
            pattern = self.pattern(word)
            if pattern == "*":
                return 0
            if pattern == "" and unset_names(subject):
                self.take_as_unset(unset_names(subject))
                return assuming(0, unset_names(subject))
            fits = (
                first_unknown((string, pattern))
                if isinstance(string, Unknown)
                else self.fits(string, pattern)
            )
            if isinstance(fits, Unknown):
                doubt = fits
            elif fits:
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

    def any_turns(self, doubt: Unknown, turn: Step, counter: str = "") -> Number:
        """Follow a loop's body until one more turn would make nothing more unknown."""
        before = self.repeating
        try:
            for _ in range(_MAX_UNKNOWN_TURNS):
                unknown = self.unknown_names()
                status = self.choose([(partial(self.named, doubt), turn)], int)
                if self.unknown_names() <= unknown | {counter}:
                    break
                self.repeating = True
            return status
        finally:
            self.repeating = before

    def unknown_names(self) -> set[str]:
        self.budget.spend(len(self.state.variables) // 20)
        return {key for key, file in self.state.files.written.items() if file.holes} | {
            name
            for name, value in self.state.variables.items()
            for text in (value.items.values() if isinstance(value, Array) else (value,))
            if isinstance(known(text), Unknown)
        }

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
                    status = self.any_turns(doubt, partial(once, number, item), node.name)
            return status

        return self.loop(every)

    def loop_items(self, node: For) -> Iterator[tuple[Text, Unknown | None]]:
        """Each item, and why the number of turns that it stands for is unknown."""
        if node.name in self.given:
            self.used.add(node.name)
            yield self.say(self.given[node.name]), None
            return
        for word in node.words:
            for item in self.listed(word):
                if isinstance(hole := item[0].hole, Listing):
                    item = (item[0]._replace(hole=replace(hole, name=node.name, inputs=(node.name,))),)
                yield item, item[0].hole if flat(item) == HOLE else self.count_doubt([item])

    def run_while(self, node: While) -> Number:
        words = node.test.words if isinstance(node.test, Simple) else []
        endless = [bare(word) for word in words if not isinstance(word, Assignment)] in (["true"], [":"])

        def turn(number: int) -> Number:
            self.budget.position = node.position
            status = self.iteration(node.body, number)
            if node.step is not None:
                self.run(node.step)
            return status

        def turn_and_test(number: int) -> Number:
            status = turn(number)
            self.test(node.test)
            return status

        def every() -> Number:
            status: Number = 0
            previous: list[list[str]] = []
            for number in range(MAX_LOOP_STEPS + 1):
                started, waiting = len(self.commands), len(self.waiting)
                test = self.test(node.test)
                if isinstance(test, Unknown):
                    return self.any_turns(test, partial(turn_and_test, number))
                if test != 0:
                    break
                status = turn(number)
                programs = [[word.shown for word in command.words] for command in self.commands[started:]]
                if endless and programs and programs == previous:
                    del self.commands[started:]  # A loop that restarts the same programs for ever.
                    break
                if endless and len(self.waiting) > waiting and (doubt := self.waiting[-1].test) is not None:
                    before, self.repeating = self.repeating, True
                    try:
                        return self.any_turns(doubt, partial(turn, number))
                    finally:
                        self.repeating = before
                previous = programs
            return status

        return self.loop(every)
