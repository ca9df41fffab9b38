"""Megatron's flags: from the real parser where it is installed, from the source of any other release."""

from __future__ import annotations

import argparse
import ast
import enum
import re
import signal
from collections.abc import Iterator
from typing import Any

from scripts.schema_extraction.program import Definition, Program, Symbolic, assignments, keywords, last_name
from scripts.schema_extraction.tables import Entry
from scripts.schema_extraction.trees import Installed

# These build parsers of their own, which a launch script's flags never reach.
_OTHER_PARSERS = re.compile(r"\.github/|tests/|scripts/|tools/(checkpoint|preprocess|openwebtext|retro/cli)")
_DEPRECATED = re.compile(r"^\W*(deprecated|old )", re.IGNORECASE)
_SWITCHES = {"store_true": False, "store_false": True, "store_const": None, "boolean": None}
_ACTIONS = {
    "_StoreAction": "store", "_StoreTrueAction": "store_true", "_StoreFalseAction": "store_false",
    "_StoreConstAction": "store_const", "_AppendAction": "append", "BooleanOptionalAction": "boolean",
}  # fmt: skip


def installed() -> list[Entry]:
    from megatron.training.arguments import add_megatron_arguments

    parser = argparse.ArgumentParser(add_help=False)
    add_megatron_arguments(parser)
    common = []
    for action in parser._actions:
        options = {
            name: _plain(getattr(action, name)) for name in ("dest", "nargs", "const", "default", "help")
        }
        # Which signals there are depends on the operating system.
        options["choices"] = _plain([c for c in action.choices or () if not isinstance(c, signal.Signals)])
        options["type"] = getattr(action.type, "__name__", "str")
        options["action"] = _ACTIONS.get(type(action).__name__, "store")
        common.append(_entry(list(action.option_strings), options))
    return _shared_defaults(common) + entry_points(Program(Installed()), "megatron/", common)


def from_source(program: Program, *more: Entry) -> list[Entry]:
    common = [*common_flags(program), *more]
    return common + entry_points(program, "", common)


def common_flags(program: Program) -> list[Entry]:
    root = program.find("megatron.training.arguments", "parse_args") or program.find(
        "megatron.arguments", "parse_args"
    )
    assert root, "this is no Megatron repository"
    return _shared_defaults(list(_registered(program, root, set())))


def deepspeed_flags() -> list[Entry]:
    """What Megatron-DeepSpeed gets from `deepspeed.add_config_arguments`."""
    program = Program(Installed())
    function = program.find("deepspeed", "add_config_arguments")
    assert function
    return list(_registered(program, function, set()))


def entry_points(program: Program, folder: str, common: list[Entry]) -> list[Entry]:
    """Flags of functions that take the common parser and add to it."""
    taken = {spelling for entry in common for spelling in entry.spellings}
    entries = []
    for path in program.tree.containing("add_argument", folder):
        name = path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
        if _OTHER_PARSERS.match(path) or (module := program.module(name)) is None:
            continue
        for node in module.body:
            if isinstance(node, ast.FunctionDef) and [a.arg for a in node.args.args[:1]] == ["parser"]:
                for entry in _own_flags(program, name, node):
                    if taken.isdisjoint(entry.spellings):
                        taken.update(entry.spellings)
                        entries.append(entry._replace(marks=(*entry.marks, "entry-point")))
    return entries


def _shared_defaults(entries: list[Entry]) -> list[Entry]:
    """Of several flags with one `dest`, argparse takes the default of the first that has one."""
    defaults: dict[str, Any] = {}
    for entry in entries:
        if entry.default not in (argparse.SUPPRESS, "argparse.SUPPRESS"):
            defaults.setdefault(entry.dest, entry.default)
    return [entry._replace(default=defaults.get(entry.dest)) for entry in entries]


def _registered(program: Program, function: Definition, seen: set[Definition]) -> Iterator[Entry]:
    """The flags of a function, and of those that it hands the parser to."""
    seen.add(function)
    yield from _own_flags(program, *function)
    for node in ast.walk(function.node):
        if isinstance(node, ast.Call) and [last_name(argument) for argument in node.args[:1]] == ["parser"]:
            callee = program.resolve(function.module, node.func)
            if callee and callee not in seen:
                yield from _registered(program, callee, seen)


def _own_flags(program: Program, module: str, function: ast.AST) -> Iterator[Entry]:
    nodes = list(ast.walk(function))
    scope = {name: program.value(module, value) for name, value in assignments(nodes).items()}
    for node in nodes:
        if not isinstance(node, ast.Call):
            continue
        if last_name(node.func) == "ArgumentGroupFactory":
            yield from _dataclass_flags(program, module, node, scope)
        elif last_name(node.func) == "add_argument":
            names = [program.value(module, argument, scope) for argument in node.args]
            options = {name: program.value(module, value, scope) for name, value in keywords(node).items()}
            if names and names[0].startswith("--"):
                yield _entry(names, options)


def _dataclass_flags(program: Program, module: str, call: ast.Call, scope: dict[str, Any]) -> Iterator[Entry]:
    """Since 0.16 most flags are generated from the fields of dataclasses."""
    given = {name: program.value(module, value, scope) for name, value in keywords(call).items()}
    for name, (home, field) in program.fields(program.resolve(module, call.args[0])).items():
        declared = {"default": field.value} if field.value else {}
        if isinstance(field.value, ast.Call) and last_name(field.value.func) == "field":
            declared = keywords(field.value)
        settings = {setting: program.value(home, value) for setting, value in declared.items()}
        if name in given.get("exclude", ()) or settings.get("init") is False:
            continue
        default = settings.get("default", settings.get("default_factory"))
        dest = "_".join(filter(None, [given.get("prefix"), name]))
        flag = dest.replace("_", "-")
        options = {"arg_names": [f"--{flag}"], "dest": dest, "default": [] if default == "list" else default}
        options["type"], options["choices"] = program.kind(home, field.annotation)
        if options["type"] == "list":
            _, container = program.alternatives(home, field.annotation)[0]
            item = getattr(container, "slice", container)
            options["type"], options["choices"] = program.kind(home, getattr(item, "elts", [item])[0])
            options["nargs"] = "+"
        elif options["type"] == "bool" and default is False:
            options["action"] = "store_true"
        elif options["type"] == "bool":
            options.update(action="store_false", arg_names=[f"--no-{flag}", f"--disable-{flag}"])
        options.update(settings.get("metadata", {}).get("argparse_meta", {}))
        yield _entry(options["arg_names"], options)


def _entry(names: list[str], options: dict[str, Any]) -> Entry:
    action = options.get("action", "store")
    if action.endswith("BooleanOptionalAction"):
        action, names = "boolean", [spelling for name in names for spelling in (name, f"--no-{name[2:]}")]
    is_switch = action in _SWITCHES
    kind = options.get("type") if options.get("type") in ("int", "float", "bool") else "str"
    choices = options.get("choices")
    marks = ("required",) * (options.get("required") is True)
    marks += ("deprecated",) * bool(_DEPRECATED.search(str(options.get("help"))))
    return Entry(
        spellings=tuple(names),
        type="bool" if is_switch else str(kind),
        default=options.get("default", _SWITCHES.get(action)),
        choices=() if isinstance(choices, Symbolic) else choices or (),
        marks=marks,
        dest=options.get("dest") or names[0][2:].replace("-", "_"),
        action=action if is_switch or action == "append" else "store",
        nargs=0
        if is_switch
        else {"argparse.REMAINDER": "..."}.get(options.get("nargs", ""), options.get("nargs")),
        const=None if action in ("store_true", "store_false") else options.get("const"),
    )


def _plain(value: Any) -> Any:
    if isinstance(value, enum.Enum):
        return value.value if isinstance(value, str) else value.name
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value if isinstance(value, bool | int | float | str | dict | None) else str(value)
