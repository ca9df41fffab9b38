"""argparse: making a parser, and its methods."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from cfgx.base.values import Table, Unknown
from cfgx.syntax.python.branches import otherwise, stop
from cfgx.syntax.python.items import keyword_argument, lookup, update
from cfgx.syntax.python.library.argument_parsing import (
    ArgvWord,
    DeclaredOption,
    ScriptParser,
    launch_words,
    parse_words,
    words_of,
)
from cfgx.syntax.python.library.model import FunctionModels, LibraryCall, MethodModels
from cfgx.syntax.python.operators import both, choose
from cfgx.syntax.python.sequences import elements
from cfgx.syntax.python.values import MISSING, Call, Namespace, Parameter, alternatives, render

if TYPE_CHECKING:
    from cfgx.syntax.python.evaluator import Evaluator


def note_recorded_call(ev: Evaluator, call: Call, passed: Iterable[Any]) -> None:
    """Code that is not followed may add options to a parser that it is given."""
    for value in (*passed, call.owner):
        for parser in alternatives(value):
            if isinstance(parser, ScriptParser) and not call.method.startswith(("print_", "format_")):
                parser.open = True
                parser.has_unseen_flags |= call.name.partition(".")[0] not in ev.inputs.libraries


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
    parser.has_unseen_flags |= getattr(owner, "name", "").partition(".")[0] not in ev.inputs.libraries
    if isinstance(owner, Call):
        _configure(parser, owner.kwargs)
    return parser


def _configure(parser: ScriptParser, keywords: Table) -> None:
    parser.abbreviates = keywords.get("allow_abbrev") is not False
    parser.implied = keywords.get("argument_default", MISSING)
    prefixes = keywords.get("fromfile_prefix_chars")
    parser.file_prefixes = prefixes if isinstance(prefixes, str) else "@" * (prefixes is not None)


def _new_parser(ev: Evaluator, call: LibraryCall) -> ScriptParser:
    parser = ScriptParser(ev.here())
    _configure(parser, call.kwargs)
    for parent in elements(ev, call.kwargs.get("parents", ())) or ():
        base = _parser_of(ev, parent)
        ev.spend(len(base.options))
        parser.options += base.options
        parser.defaults.update(base.defaults)
        parser.open |= base.open
        parser.has_unseen_flags |= base.has_unseen_flags
    return parser


def _add_argument(ev: Evaluator, call: LibraryCall) -> Any:
    parser = _parser_of(ev, call.owner)
    if call.args and all(isinstance(arg, str) for arg in call.args):
        position = call.kwargs.positions.get("default") or ev.here()
        option = DeclaredOption(call.args, call.kwargs, position)
        if "default" not in call.kwargs:
            default = keyword_argument(ev, call.kwargs, "default")
            default = otherwise(
                ev, default, otherwise(ev, lookup(ev, parser.defaults, option.dest), parser.implied)
            )
            if default is not MISSING:
                call.kwargs["default"] = default
        # Declared again, on another branch or to resolve a conflict, it replaces the earlier one.
        earlier = next((each for each in parser.options if each.flags and each.flags == option.flags), None)
        if earlier is not None and earlier.dest == option.dest:
            if ev.guards:
                call.kwargs["default"] = choose(
                    both(ev.guards), option.default(ev), earlier.default(ev), position
                )
            parser.options.remove(earlier)
        parser.options.append(option)
    else:
        parser.open = parser.has_unseen_flags = True
    return Unknown("the option is an object of argparse", ev.here())


def _add_group(ev: Evaluator, call: LibraryCall) -> ScriptParser:
    return _parser_of(ev, call.owner)


def _set_defaults(ev: Evaluator, call: LibraryCall) -> None:
    parser = _parser_of(ev, call.owner)
    update(ev, parser.defaults, call.kwargs)
    for option in parser.options:
        default = keyword_argument(ev, call.kwargs, option.dest)
        if default is not MISSING:
            ev.put(option.settings, "default", otherwise(ev, default, option.default(ev)))
            option.position = ev.here()


def _parse_args(ev: Evaluator, call: LibraryCall) -> Namespace:
    parser = _parser_of(ev, call.owner)
    given = call.argument(0, "args")
    # A parameter that nobody supplies is taken to be the launch line, as in `def main(argv)`.
    words = launch_words(ev) if given is None or isinstance(given, Parameter) else words_of(ev, given)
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
        "parse_intermixed_args": _parse_args,
        "parse_known_args": _parse_known_args,
        "set_defaults": _set_defaults,
    },
    ScriptParser: {"error": _error},
}
