"""Reads Python without running it, and without knowing any framework."""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

from cfgx.base.files import Files, Source
from cfgx.base.findings import CfgxError
from cfgx.base.values import Table, Unknown
from cfgx.syntax.python.modules import parse
from cfgx.syntax.python.operators import LimitError
from cfgx.syntax.python.state import MAX_STEPS, Inputs, PathEndedError
from cfgx.syntax.python.statements import Interpreter
from cfgx.syntax.python.values import SPREAD, Call, Function, Namespace, Parameter, Symbol, bounded


class PythonRun:
    """What a module does when it runs as `__main__`."""

    def __init__(self, source: Source, files: Files, inputs: Inputs) -> None:
        self.tree = parse(source)
        self._machine = machine = Interpreter(source, files, inputs)
        self.calls = machine.calls  # every call that was not stepped into, in execution order
        self.stores = machine.stores
        self.findings = machine.findings
        self.used = machine.used  # the names in `given` that were consulted
        self.paths = machine.paths  # the other files that were read
        self.arguments = machine.arguments  # each result of parse_args
        self.argv_index = machine.argv_index  # for each dest that argv set, the index of its flag
        self.results: dict[str, Any] = {}  # what each of `entries` returned
        machine.entry.names["__name__"] = "__main__"
        self._run(lambda: machine.block(self.tree.body))

    @property
    def unrecognised(self) -> list[str | Unknown]:
        """The words of argv that the last parser does not declare."""
        return self._machine.unrecognised

    @cached_property
    def names(self) -> Table:
        """The module's globals. Asking for them reads the project's modules that they come from."""
        machine = self._machine
        names = Table(machine.entry.names.position)
        for name, value in list(machine.entry.names.items()):
            if isinstance(value, Symbol):
                value = self._run(partial(machine.imported, value))
            if name != "__name__":
                names.put(name, bounded(value), machine.entry.names.where(name))
        return names

    def call(self, function: Function, *args: Any, **kwargs: Any) -> Any:
        """Step into a function; a required argument that is left out is a `Parameter`."""
        keywords = Table(function.position)
        keywords.update(kwargs)
        self._machine.steps = MAX_STEPS
        return self._run(lambda: self._machine.invoke(function, args, keywords))

    def enter(self, entries: Sequence[str]) -> None:
        """Call each of these top-level functions that exists and was never called."""
        for name in entries:
            function = self._machine.entry.names.get(name)
            if isinstance(function, Function) and function.node not in self._machine.entered:
                state = [self.results["setup"]] if name == "train_step" and "setup" in self.results else []
                self.results[name] = self.call(function, *state)

    def reach(self, *names: str) -> None:
        """Call the never-called functions and methods of the entry file that mention one of `names`.

        Those that lead to such a function are called first, so that it gets its real arguments.
        """
        machine = self._machine
        mentions = {
            node: {getattr(part, "attr", None) or getattr(part, "id", None) for part in ast.walk(node)}
            for node in machine.functions
        }
        wanted = {name.rpartition(".")[2] for name in names}
        order: list[ast.AST] = []
        while found := [
            n for n in mentions if n not in order and n not in machine.entered and mentions[n] & wanted
        ]:
            order += found
            for function in (machine.functions[node] for node in found):
                is_constructor = function.owner is not None and function.name == "__init__"
                wanted.add(function.owner.name if function.owner and is_constructor else function.name)
        for node in reversed(order):
            if node not in machine.entered:
                # Nobody may ever call this code, so a limit in it loses only this function.
                call = partial(self._call_unreached, machine.functions[node])
                self._run(partial(machine.contained, call))
        if order and not self.find(*names):
            # It may have returned early, for want of an argument whose default is None.
            function = machine.functions[order[0]]
            wanting = [name for name, default in function.defaults.items() if default is None]
            if wanting and function.owner is None:
                keywords = Table(function.position)
                keywords.update({name: Parameter(name, function.position) for name in wanting})
                self._run(partial(machine.contained, partial(machine.invoke, function, (), keywords)))

    def _call_unreached(self, function: Function) -> None:
        machine, cls = self._machine, function.owner
        if cls is None or function.kind == "staticmethod":
            machine.invoke(function, (), Table())
            return
        instance: Namespace = machine.instance_of(cls)
        instance.attributes[SPREAD] = Parameter("self", function.position)
        constructor = machine.inherited((cls,), "__init__")
        if (
            isinstance(constructor, Function)
            and constructor is not function
            and function.kind != "classmethod"
        ):
            machine.invoke(constructor, (instance,), Table())
        if function.node not in machine.entered:
            machine.invoke(function, (cls if function.kind == "classmethod" else instance,), Table())

    def find(self, *names: str) -> list[Call]:
        """The calls whose qualified name or method is, or ends with, one of the dotted `names`."""
        endings = tuple(f".{name}" for name in names)
        return [call for call in self.calls if f".{call.name or call.method}".endswith(endings)]

    def _run(self, action: Callable[[], Any]) -> Any:
        machine = self._machine
        try:
            return action()
        except PathEndedError:
            return Unknown("the code raises or exits", machine.here())
        except (LimitError, RecursionError) as error:
            cause = str(error) if isinstance(error, LimitError) else "the code is nested too deeply"
            hint = "Write the settings as plain values, or move this computation to another module."
            raise CfgxError("python-limit", cause, machine.here(), hint) from None
        finally:
            machine.guards.clear()
            machine.moments.clear()
            machine.births.clear()


def evaluate(
    source: Source,
    files: Files,
    *,
    argv: Sequence[str | Unknown] | None = None,
    given: Mapping[str, str] = {},
    environment: Mapping[str, str | Unknown] = {},
    entries: Sequence[str] = (),
    known: Mapping[str, Any] = {},
) -> PythonRun:
    """Read a module as if it ran as `__main__`.

    `argv` leaves out the script's own name. `known` gives the values of qualified names, and of calls without
    arguments when written as `name()`.
    """
    run = PythonRun(source, files, Inputs(argv, given, environment, known))
    run.enter(entries)
    return run
