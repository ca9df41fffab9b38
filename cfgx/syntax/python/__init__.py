"""Reads Python without running it, and without knowing any framework."""

from __future__ import annotations

import ast
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

from cfgx.base.files import Files, Source
from cfgx.base.findings import CfgxError
from cfgx.base.values import Table, Unknown
from cfgx.syntax.python.attempts import contained
from cfgx.syntax.python.attributes import inherited
from cfgx.syntax.python.branches import PathEndedError
from cfgx.syntax.python.budget import MAX_STEPS
from cfgx.syntax.python.classes import instance_of
from cfgx.syntax.python.effects import apply_effects_of
from cfgx.syntax.python.evaluator import Evaluator, ScriptInputs
from cfgx.syntax.python.library.argument_parsing import launch_words, words_of
from cfgx.syntax.python.library.command_lines import unsure_parameters
from cfgx.syntax.python.library.reading_only import only_reads
from cfgx.syntax.python.modules import imported
from cfgx.syntax.python.opening import OpenedFile, changed_by, read_file
from cfgx.syntax.python.operators import LimitError
from cfgx.syntax.python.values import SPREAD, Call, Function, Namespace, Parameter, Symbol, bounded
from cfgx.syntax.python_parser import parse_file


class PythonRun:
    """What a module does when it runs as `__main__`."""

    def __init__(self, source: Source, files: Files, inputs: ScriptInputs) -> None:
        self.tree = parse_file(source)
        self._evaluator = ev = Evaluator(source, files, inputs)
        self.calls = ev.calls  # every call that was not stepped into, in execution order
        self.stores = ev.stores
        self.findings = ev.findings
        self.used = ev.used  # the names in `given` that were consulted
        self.paths = ev.paths  # the other files that were read
        self.arguments = ev.command_line.namespaces  # each result of parse_args
        self.argv_index = ev.command_line.argv_index  # for each dest that argv set, the index of its flag
        self.results: dict[str, Any] = {}  # what each of `entries` returned
        ev.entry.names["__name__"] = "__main__"
        self._run(lambda: ev.block(self.tree.body))

    @property
    def unrecognised(self) -> list[str | Unknown]:
        """The words of argv that the last parser does not declare."""
        return self._evaluator.command_line.unrecognised

    @cached_property
    def names(self) -> Table:
        """The module's globals. Asking for them reads the project's modules that they come from."""
        ev = self._evaluator
        names = Table(ev.entry.names.position)
        for name, value in list(ev.entry.names.items()):
            if isinstance(value, Symbol):
                value = self._run(partial(imported, ev, value))
            if name != "__name__":
                names.put(name, bounded(value), ev.entry.names.where(name))
        return names

    def call(self, function: Function, /, *args: Any, **kwargs: Any) -> Any:
        """Step into a function; a required argument that is left out is a `Parameter`."""
        keywords = Table(function.position)
        keywords.update(kwargs)
        self._evaluator.budget.steps = MAX_STEPS
        return self._run(lambda: self._evaluator.invoke(function, args, keywords))

    def enter(self, entries: Sequence[str]) -> None:
        """Call each of these top-level functions that exists and was never called."""
        for name in entries:
            ev = self._evaluator
            function = ev.entry.names.get(name)
            if isinstance(function, Function) and function.innermost.node not in ev.functions.entered:
                state = [self.results["setup"]] if name == "train_step" and "setup" in self.results else []
                if state:  # it stands for any step, and not only for the first
                    self._run(partial(apply_effects_of, ev, function, state))
                self.results[name] = self.call(function, *state, **unsure_parameters(ev, function))

    def reach(self, *names: str) -> None:
        """Call the never-called functions and methods of the entry file that mention one of `names`.

        Those that lead to such a function are called first, so that it gets its real arguments.
        """
        ev = self._evaluator
        mentions = {
            node: {getattr(part, "attr", None) or getattr(part, "id", None) for part in ast.walk(node)}
            for node in ev.functions.defined
        }
        wanted = {name.rpartition(".")[2] for name in names}
        order: list[ast.AST] = []
        while found := [
            n for n in mentions if n not in order and n not in ev.functions.entered and mentions[n] & wanted
        ]:
            order += found
            for function in (ev.functions.defined[node] for node in found):
                is_constructor = function.owner is not None and function.name == "__init__"
                wanted.add(function.owner.name if function.owner and is_constructor else function.name)
        for node in reversed(order):
            if node not in ev.functions.entered:
                # Nobody may ever call this code, so a limit in it loses only this function.
                call = partial(self._call_unreached, ev.functions.defined[node])
                self._run(partial(contained, ev, call))
        if order and not self.find(*names):
            # It may have returned early, for want of an argument whose default is None.
            function = ev.functions.defined[order[0]]
            wanting = [name for name, default in function.defaults.items() if default is None]
            if wanting and function.owner is None:
                keywords = Table(function.position)
                keywords.update({name: Parameter(name, function.position) for name in wanting})
                self._run(partial(contained, ev, partial(ev.invoke, function, (), keywords)))

    def _call_unreached(self, function: Function) -> None:
        ev, cls = self._evaluator, function.owner
        if cls is None or function.kind == "staticmethod":
            ev.invoke(function, (), unsure_parameters(ev, function))
            return
        instance: Namespace = instance_of(ev, cls)
        instance.attributes[SPREAD] = Parameter("self", function.position)
        constructor = inherited(ev, (cls,), "__init__")
        if (
            isinstance(constructor, Function)
            and constructor is not function
            and function.kind != "classmethod"
        ):
            ev.invoke(constructor, (instance,), Table())
        if function.node not in ev.functions.entered:
            ev.invoke(function, (cls if function.kind == "classmethod" else instance,), Table())

    def find(self, *names: str) -> list[Call]:
        """The calls whose qualified name or method is, or ends with, one of the dotted `names`."""
        endings = tuple(f".{name}" for name in names)
        return [call for call in self.calls if f".{call.name or call.method}".endswith(endings)]

    def command_line(self, words: Any = None) -> list[str | Unknown] | None:
        """What a library's parser reads: `words`, or else `sys.argv` as the script leaves it."""
        self._evaluator.budget.steps = MAX_STEPS
        return launch_words(self._evaluator) if words is None else words_of(self._evaluator, words)

    def parser_defaults(self, parser: Any) -> Table:
        """What the script gave to `set_defaults` of a library's parser."""
        found = self._evaluator.command_line.library_parsers.get(id(parser))
        return found.defaults if found else Table()

    def only_reads(self, call: Call) -> bool:
        """Whether code that is out of sight is known to leave its arguments as they are."""
        return only_reads(self._evaluator, call.callee)

    def rewriting(self, path: str, before: Call | None = None) -> Unknown | None:
        """Why the file at `path` may have other text by the time of a call, or by the end."""
        return changed_by(self.calls[: self.calls.index(before)] if before else self.calls, path)

    def open(self, path: str, before: Call) -> OpenedFile | Unknown:
        """The file that a library finds at `path` in that call."""
        self._evaluator.budget.steps = MAX_STEPS
        return read_file(self._evaluator, path, self.calls[: self.calls.index(before)])

    def _run(self, action: Callable[[], Any]) -> Any:
        ev = self._evaluator
        try:
            return action()
        except PathEndedError:
            return Unknown("the code raises or exits", ev.here())
        except (LimitError, RecursionError) as error:
            cause = str(error) if isinstance(error, LimitError) else "the code is nested too deeply"
            hint = "Write the settings as plain values, or move this computation to another module."
            raise CfgxError("python-limit", cause, ev.here(), hint) from None
        finally:
            ev.guards.clear()
            ev.heap.moments.clear()
            ev.heap.births.clear()


def evaluate(
    source: Source,
    files: Files,
    *,
    argv: Sequence[str | Unknown] | None = None,
    given: Mapping[str, str] = {},
    environment: Mapping[str, Any] = {},
    entries: Sequence[str] = (),
    known: Mapping[str, Any] = {},
    libraries: Collection[str] = (),
    library_flags: Collection[str] = (),
    launcher_options: Mapping[str, Any] = {},
    fixed_variables: Collection[str] = (),
    may_set: Callable[[str], Unknown | None] | None = None,
    find_file: Callable[[str], OpenedFile | Unknown | None] | None = None,
    edited: Callable[[Source], Source | Unknown] | None = None,
) -> PythonRun:
    """Read a module as if it ran as `__main__`.

    Args:
        source: The module.
        files: Where its imports and the files that it opens are read from.
        argv: Its command line, without the script's own name.
        given: The user's values for arguments, environment variables and top-level names.
        environment: The variables that it is started with. One that may be unset is a `Choice`.
        entries: Top-level functions to call afterwards, unless the module has called them.
        known: The values of qualified names, and of calls without arguments when written as `name()`.
        libraries: Packages that are never read as part of the project, even where their source is in reach.
        library_flags: The flags that those packages may add to a parser.
        launcher_options: What the launcher adds to the command line, by argparse's `dest`.
        fixed_variables: The launcher's variables, which unknown code is taken to leave as they are.
        may_set: Why a variable that is not in `environment` may be set anyway.
        find_file: The file that a path names from the launch's working folder.
        edited: A module as the launch script leaves it.

    Returns:
        The calls that the module makes, and the values of its names.

    Raises:
        CfgxError: The text is not Python, or reading it goes past a limit.
    """
    inputs = ScriptInputs(
        argv,
        given,
        environment,
        known,
        libraries,
        library_flags,
        launcher_options,
        fixed_variables,
        may_set,
        find_file,
        edited,
    )
    run = PythonRun(source, files, inputs)
    run.enter(entries)
    return run
