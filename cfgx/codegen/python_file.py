"""The one builder of Python files: a docstring, imports, named constants, then definitions from templates."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import lru_cache
from symtable import Function, SymbolTable, symtable
from typing import Literal

from cfgx.codegen.comments import LINE_WIDTH, comment
from cfgx.codegen.imports import Import, sort_imports
from cfgx.codegen.literals import literal
from cfgx.codegen.rendering import HoleItem, Holes, render
from cfgx.codegen.template import Definition, Template
from cfgx.codegen.versions import TODAY

InputKind = Literal["str", "int", "float", "switch", "words", "json"]


class PythonFile:
    """A file that is being written from a template.

    Give it the options and the holes, and ask for its definitions. Each brings in what it uses.
    """

    def __init__(self, template: Template, local_modules: Collection[str] = ()) -> None:
        self.template = template
        self.docstring = template.docstring
        self.names: set[str] = set()
        """The constants and the definitions that it has so far."""
        self.used_names: set[str] = set()
        """The global names that those definitions read."""
        self.edit: Callable[[str], str] = str
        """Applied to each definition's text, before what it uses is looked for."""
        self._local_modules = local_modules
        self._options: dict[str, bool | str] = {}
        self._holes: dict[str, str | Sequence[str | HoleItem]] = {}
        self._imports: set[Import] = set()
        self._constants: list[str] = []
        self._blocks: list[str] = []

    def choose(self, **options: bool | str) -> None:
        """Set options, for all that is defined from here on."""
        self._options |= options

    def fill(self, **holes: str | Sequence[str | HoleItem]) -> None:
        """Give holes their code, which must not hold any of the user's text but through `literal`."""
        self._holes |= holes

    def define(self, *names: str) -> None:
        """Add definitions or imports by the names that they have in the file's template."""
        for name in names:
            self._add(self.template.meanings(name, self._options)[0])

    def define_all(self) -> None:
        """Add all of the template's own definitions, in the order in which it has them."""
        definitions = [each for each in self.template.definitions.values() if not each.is_inline]
        self.names.update(each.name for each in definitions)
        for definition in definitions:
            self._blocks.append(self._code(definition, self._holes))

    def _add(self, meaning: Definition | Import) -> None:
        if isinstance(meaning, Import):
            self._imports.add(meaning)
        elif meaning.name not in self.names:
            self.names.add(meaning.name)
            code = self._code(meaning, self._holes)
            (self._constants if meaning.name.isupper() else self._blocks).append(code)

    def _code(self, definition: Definition, holes: Holes) -> str:
        """Its text, once all that it uses has been added."""
        code = self.edit(render(definition, self._options, holes))
        for name in _names_used(code, definition.name):
            if name == "Hole":
                raise ValueError(f"{definition.name} has a hole that is not filled")
            self.used_names.add(name)
            for meaning in definition.template.meanings(name, self._options)[:1]:
                self._add(meaning)
        return code

    def gap(self) -> None:
        """Start a new group of constants."""
        if self._constants and self._constants[-1]:
            self._constants.append("")

    def remark(self, lines: Sequence[str]) -> None:
        """Comment lines, as a group of their own among the constants."""
        self.gap()
        self._constants += lines
        self.gap()

    def assign(self, name: str, code: str, remark: str = "") -> str:
        """A constant whose value is `code`, which must not hold any of the user's text. Returns `name`."""
        self.names.add(name)
        line, lines = f"{name} = {code}", comment(remark)
        if len(lines) == 1 and len(line) + len(lines[0]) + 2 <= LINE_WIDTH:
            self._constants.append(f"{line}  {lines[0]}")
        else:
            self._constants += [*lines, line]
        return name

    def constant(self, name: str, value: object, remark: str = "") -> str:
        code = literal(value)
        if len(f"{name} = {code}") > LINE_WIDTH and isinstance(value, list | tuple):
            code = _wrapped_list(value)
        return self.assign(name, code, remark)

    def required(self, name: str, kind: InputKind, remark: str = "") -> str:
        """A constant that is read from the environment variable of the same name."""
        self.choose(input_kind=kind)
        reader = TODAY.template("constants").definitions["required_input"]
        return self.assign(name, self._code(reader, {"variable": literal(name)}), remark)

    def text(self, closing_comments: Sequence[str] = ()) -> str:
        imports = sort_imports(self._imports, self._local_modules)
        head = [
            f'"""{self.docstring}"""',
            imports.for_any_project().text(),
            "\n".join(self._constants).strip("\n"),
        ]
        parts = ["\n\n".join(filter(None, head)), *self._blocks, "\n".join(closing_comments)]
        text = "\n\n\n".join(filter(None, parts)) + "\n"
        return text.encode(errors="backslashreplace").decode()  # for the unknown bytes in a comment


@lru_cache(maxsize=256)
def _names_used(code: str, name: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(_globals_read(symtable(code, name, "exec"))))


def _globals_read(scope: SymbolTable) -> Iterator[str]:
    """Python's own symbol table is quicker than a syntax tree and a walk over it."""
    if isinstance(scope, Function):
        yield from scope.get_globals()
    else:
        # Until a class body has bound a name, it reads the global one: `load = staticmethod(load)`.
        yield from (
            each.get_name() for each in scope.get_symbols() if each.is_referenced() and not each.is_free()
        )
    for inner in scope.get_children():
        yield from _globals_read(inner)


def _wrapped_list(values: Sequence[object]) -> str:
    lines: list[str] = []
    for item in (f"{literal(value)}," for value in values):
        if lines and len(f"{lines[-1]} {item}") <= LINE_WIDTH:
            lines[-1] += f" {item}"
        else:
            lines.append(f"    {item}")
    return "\n".join(["[", *lines, "]"])
