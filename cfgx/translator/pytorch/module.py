"""A generated Python file: imports, named constants, then functions."""

from __future__ import annotations

import textwrap
from typing import Any

from cfgx.codegen.literals import literal as literal
from cfgx.codegen.literals import number as number
from cfgx.codegen.literals import whole as whole
from cfgx.translator.ledger import comment, leftover_comments
from cfgx.translator.output import Output

_STANDARD_LIBRARY = frozenset(
    {"contextlib", "functools", "itertools", "json", "math", "os", "pathlib", "runpy", "sys", "types"}
)
_LINE_WIDTH = 100


class WrittenModule:
    def __init__(self, output: Output, docstring: str) -> None:
        self.output = output
        self.docstring = docstring
        self._modules: set[str] = set()
        self._names: dict[str, set[str]] = {}
        self._constants: list[str] = []
        self._blocks: list[str] = []

    def imports(self, module: str, *names: str) -> None:
        """`import module`, or `from module import names`."""
        if names:
            self._names.setdefault(module, set()).update(names)
        else:
            self._modules.add(module)

    def gap(self) -> None:
        """Start a new group of constants."""
        if self._constants and self._constants[-1]:
            self._constants.append("")

    def assign(self, name: str, code: str, remark: str = "") -> str:
        """A constant whose value is `code`, which must not hold any of the user's text."""
        line, lines = f"{name} = {code}", comment(remark)
        if len(lines) == 1 and len(line) + len(lines[0]) + 2 <= _LINE_WIDTH:
            self._constants.append(f"{line}  {lines[0]}")
        else:
            self._constants += [*lines, line]
        return name

    def constant(self, name: str, value: Any, remark: str = "") -> str:
        code = literal(value)
        if len(name) + len(code) + 3 > _LINE_WIDTH and isinstance(value, list | tuple):
            items = " ".join(f"{literal(item).replace(' ', chr(0))}," for item in value)
            lines = textwrap.wrap(items, _LINE_WIDTH - 4, break_long_words=False, break_on_hyphens=False)
            code = "\n".join(["[", *(f"    {line.replace(chr(0), ' ')}" for line in lines), "]"])
        return self.assign(name, code, remark)

    def setting(self, name: str, key: str, remark: str = "", kind: type = float) -> str:
        """A constant for a key of the Plan, which is then `exact`; a required input if the key is unknown."""
        value = self.output.plan.get(key)
        if value is None:
            self.imports("os")
            reason = self.output.require(name, key)
            self.output.exact(key, name, "a required input of the output")
            read = f'os.environ["{name}"]'
            return self.assign(
                name, read if kind is str else f"{kind.__name__}({read})", f"Required: {reason}"
            )
        self.output.exact(key, name)
        return self.constant(name, value, remark)

    def required(self, name: str, kind: str, remark: str) -> str:
        """A constant that is read from the environment variable `name`."""
        self.imports("os")
        read = f'os.environ["{name}"]'
        return self.assign(name, f"{read}.split()" if kind == "words" else f"{kind}({read})", remark)

    def block(self, code: str) -> None:
        """A function or another top-level statement."""
        self._blocks.append(textwrap.dedent(code).strip("\n"))

    def render(self, *, leftovers: bool = True) -> str:
        """The file's text. With `leftovers`, call it once every outcome is recorded."""
        head = [f'"""{self.docstring}"""', *self._import_groups(), "\n".join(self._constants).strip("\n")]
        tail = ["\n".join(leftover_comments(self.output))] if leftovers else []
        return "\n\n\n".join(filter(None, ["\n\n".join(filter(None, head)), *self._blocks, *tail])) + "\n"

    def _import_groups(self) -> list[str]:
        lines = [(module, f"import {module}") for module in sorted(self._modules)]
        lines += [
            (module, f"from {module} import {', '.join(sorted(names))}")
            for module, names in sorted(self._names.items())
        ]
        return [
            "\n".join(line for module, line in lines if (module in _STANDARD_LIBRARY) == standard)
            for standard in (True, False)
        ]


Module = WrittenModule
