"""argparse: making a parser, and its methods."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from cfgx.base.values import Unknown
from cfgx.syntax.python.branches import stop
from cfgx.syntax.python.items import update
from cfgx.syntax.python.library.argument_parsing import ArgvWord, DeclaredOption, ScriptParser, parse_words
from cfgx.syntax.python.library.model import FunctionModels, LibraryCall, MethodModels
from cfgx.syntax.python.sequences import elements
from cfgx.syntax.python.values import Call, Namespace, alternatives, render

if TYPE_CHECKING:
    from cfgx.syntax.python.evaluator import Evaluator


def note_recorded_call(call: Call, passed: Iterable[Any]) -> None:
    """Code that is not followed may add options to a parser that it is given."""
    for value in (*passed, call.owner):
        for parser in alternatives(value):
            if isinstance(parser, ScriptParser) and not call.method.startswith(("print_", "format_")):
                parser.open = True


def _parser_of(ev: Evaluator, owner: Any) -> ScriptParser:
    """The parser that a value stands for; a library may have made it, or added to it."""
    owner = next(iter(alternatives(owner)), owner)
    if isinstance(owner, ScriptParser):
        return owner
    if isinstance(owner, Call):
        for passed in (*owner.args, *owner.kwargs.values()):
            if isinstance(passed, ScriptParser) or (
                isinstance(passed, Call) and "parser" in render(passed).lower()
            ):
                return _parser_of(ev, passed)
    parser = ev.command_line.library_parsers.setdefault(id(owner), ScriptParser(ev.here()))
    parser.attributes["source"], parser.open = owner, True
    return parser


def _new_parser(ev: Evaluator, call: LibraryCall) -> ScriptParser:
    parser = ScriptParser(ev.here())
    parser.abbreviates = call.kwargs.get("allow_abbrev") is not False
    for parent in elements(ev, call.kwargs.get("parents", ())) or ():
        base = _parser_of(ev, parent)
        ev.spend(len(base.options))
        parser.options += base.options
        parser.defaults.update(base.defaults)
        parser.open |= base.open
    return parser


def _add_argument(ev: Evaluator, call: LibraryCall) -> None:
    parser = _parser_of(ev, call.owner)
    if call.args and all(isinstance(arg, str) for arg in call.args):
        position = call.kwargs.positions.get("default") or ev.here()
        parser.options.append(DeclaredOption(call.args, call.kwargs, position))
    else:
        parser.open = True


def _add_group(ev: Evaluator, call: LibraryCall) -> ScriptParser:
    return _parser_of(ev, call.owner)


def _set_defaults(ev: Evaluator, call: LibraryCall) -> None:
    parser = _parser_of(ev, call.owner)
    update(ev, parser.defaults, call.kwargs)
    for option in parser.options:
        if option.dest in call.kwargs:
            option.default, option.position = call.kwargs[option.dest], ev.here()


def _parse_args(ev: Evaluator, call: LibraryCall) -> Namespace:
    parser = _parser_of(ev, call.owner)
    listed = elements(ev, call.argument(0, "args"))
    if listed is None:
        listed = list(ev.inputs.argv or ())
    words = [
        w if isinstance(w, str | Unknown) else Unknown("the word is computed", ev.here()) for w in listed
    ]
    namespace = call.argument(1, "namespace")
    if not isinstance(namespace, Namespace):
        namespace = Namespace("Namespace", ev.here())
        ev.heap.new(namespace.attributes)
    ev.command_line.unrecognised = parse_words(ev, parser, words, namespace)
    ev.command_line.namespaces.append(namespace)
    return namespace


def _parse_known_args(ev: Evaluator, call: LibraryCall) -> tuple[Namespace, list[ArgvWord]]:
    namespace = _parse_args(ev, call)
    return namespace, ev.heap.new(list(ev.command_line.unrecognised))


def _error(ev: Evaluator, call: LibraryCall) -> None:
    stop(ev, "SystemExit", "its parser reports an error")


FUNCTIONS: FunctionModels = {"argparse.ArgumentParser": _new_parser}
METHODS: MethodModels = {
    # A library may have made the parser, so these names mean argparse on any object.
    object: {
        "add_argument": _add_argument,
        "add_argument_group": _add_group,
        "add_mutually_exclusive_group": _add_group,
        "parse_args": _parse_args,
        "parse_known_args": _parse_known_args,
        "set_defaults": _set_defaults,
    },
    ScriptParser: {"error": _error},
}
