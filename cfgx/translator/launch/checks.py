"""A source's checks that stop it before the launch. Each is carried, or has a row that says why not."""

from __future__ import annotations

import posixpath

from cfgx.base.patterns import lazy_pattern
from cfgx.syntax.shell.state import Array
from cfgx.syntax.shell.text import flat
from cfgx.syntax.shell.usage import ARGUMENTS, literal_text
from cfgx.translator.launch.environment import Environment
from cfgx.translator.launch.steps import Step, steps_in
from cfgx.translator.launch.variables import CHECKS, OWN, PER_TASK, SET_BY_LAUNCHER

_STOPS_ON_ERROR = lazy_pattern(r"set\b.* (?:-\w*e|errexit)|#!\S+ -\w*e")
_OF_THE_PROGRAM = lazy_pattern(r"\.py\b|\b(?:deepspeed|accelerate|colossalai|megatron)\b")
_COUNTS = lazy_pattern(r"SLURM_\w*(?:TASKS|NODES|PROCS|GPUS)\w*")
_DOCUMENT = lazy_pattern(r"(?<!<)<<(?!<)")
_ASKS_FOR_INPUT = lazy_pattern(r':\?(?:set it|give it as argument).*\}"$')
_TESTS = ("[", "[[", "test", "nvidia-smi", "command", "which", "type", "hash", "grep")
_SETTLED = "it checks the source's arguments, or a value that is now fixed in the written files"


class Checks:
    def __init__(self, environment: Environment) -> None:
        self.environment, self.carrying = environment, environment.carrying
        self.source, self.top = environment.source, environment.carrying.top
        self.left: dict[Step, str] = {}
        """Those that are not carried, each with the reason."""

    def choose(self) -> None:
        """Call it once the variables that the job needs are known."""
        needed = set(self.top.needed)
        stops_on_error = bool(_STOPS_ON_ERROR.match(self.source.job.source.text))
        for step in self.source.steps:
            stops_on_error |= step.kind == "option" and bool(_STOPS_ON_ERROR.match(step.shown))
            if step in self.top.kept or not self._stops(step, stops_on_error):
                continue
            if why := self._obstacle(step, needed):
                self.left[step] = why
            else:
                self.top.keep(step)

    def record(self) -> None:
        for step, why in self.left.items():
            if step not in self.top.kept and step not in self.environment.inner.kept:
                tests = [each for each in step.guards if each.kind != "message"][-1:]
                text = " ... ".join(each.shown for each in (*tests, step))
                if why == _SETTLED:
                    self.carrying.row(text, step.position, "equivalent", why)
                else:
                    self.carrying.row(text, step.position, "manual", f"this check is not carried over: {why}")

    def _stops(self, step: Step, stops_on_error: bool) -> bool:
        if step.kind not in ("jump", "test") or any(name.endswith("()") for name in step.defines):
            return False
        program = step.shown.partition(" ")[0]
        if self.source.is_written and (program in CHECKS or _ASKS_FOR_INPUT.search(step.shown)):
            return False
        if step.kind == "jump":
            return program == "exit" and bool(step.guards)
        stands_alone = self.source.statements[step.order] is step
        return (
            (program == ":" and "?" in step.shown)
            or (stops_on_error and stands_alone and program in _TESTS)
            or any(each.shown.startswith("exit") for each in self._called(step))
        )

    def _called(self, step: Step) -> list[Step]:
        functions = sorted(name for name in step.reads if name.endswith("()"))
        return [each for name in functions for each in self.top.definitions.get(name, ())]

    def _obstacle(self, step: Step, needed: set[str]) -> str:
        tests = [*step.guards, *([] if step.kind == "jump" else [step])]
        tests += [each for test in tests for each in self._called(test)]
        read = {name for each in tests for name in each.reads}
        behind = self.environment.reach(read)
        texts = " ".join(each.shown for each in tests if not each.shown.startswith(("echo", "printf")))
        paths = self._paths(tests, read)
        if any(map(self.carrying.is_in_checkpoints, paths)):
            return "it reads the source's checkpoint folder"
        if step in self.top.refused or "$?" in texts or self._follows_work(step) or paths & self._made():
            return "it depends on a command that is not carried over"
        if any(each.kind == "folder" or _DOCUMENT.search(each.shown) for each in tests):
            return "it depends on a command that is not carried over"
        if ARGUMENTS in read or behind & {ARGUMENTS, *self.environment.of_command} - needed:
            return _SETTLED
        if behind & (OWN | SET_BY_LAUNCHER | PER_TASK) or any(map(_COUNTS.fullmatch, behind)):
            return "it is about the source's own folders, tasks or ranks"
        if _OF_THE_PROGRAM.search(texts):
            return "it is about the source's program"
        return "it runs inside a wrapper" if step.level >= self.carrying.inner_level else ""

    def _follows_work(self, step: Step) -> bool:
        """A script may leave because another command has done the work, as after it has submitted itself."""
        may_succeed = step.shown in ("exit", "exit 0", "exit $?")
        return may_succeed and any(each.refusal for each in steps_in(self.source.statements[step.order]))

    def _paths(self, tests: list[Step], names: set[str]) -> set[str]:
        """The words of the tests, and the values of their variables."""
        fields = [field for each in tests for field in self.source.tracer.fields_of.get(id(each.node), ())]
        values = (self.source.variables.get(name) for name in names)
        fields += [value for value in values if value and not isinstance(value, Array)]
        words = [word for each in tests for word in literal_text(each.node).split()]
        return {posixpath.normpath(each) for each in (*words, *map(self.carrying.shown, fields)) if each}

    def _made(self) -> set[str]:
        """The files that the script writes, and the folders that it makes."""
        tracer = self.source.tracer
        steps = (each for each in self.source.steps if each.kind == "folder")
        fields = [field for each in steps for field in tracer.fields_of.get(id(each.node), [])[1:]]
        folders = (self.carrying.shown(field) for field in fields if not flat(field).startswith("-"))
        files = (key for key, _ in tracer.writes if not key.startswith("/dev/"))
        return {*map(posixpath.normpath, folders), *files}
