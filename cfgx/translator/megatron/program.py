"""The Python program that a launch starts: the defaults that it overrides, and the flags that it adds."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from cfgx.base.files import Source
from cfgx.base.values import Position
from cfgx.syntax.shell import Word
from cfgx.translator.megatron.arguments import Arguments
from cfgx.translator.megatron.flags import Flag


class Program:
    def __init__(self, source: Source | None) -> None:
        self._path = source.path if source else ""
        self._calls: list[ast.Call] = []
        if source is not None and ("args_defaults" in source.text or "add_argument" in source.text):
            try:
                tree = ast.parse(source.text)
            except (SyntaxError, ValueError, RecursionError, MemoryError):
                return
            self._calls = [node for node in ast.walk(tree) if isinstance(node, ast.Call)]

    def default_flags(self, flags: Sequence[Flag]) -> list[Flag]:
        """`args_defaults` as flags. Megatron applies one only where its parser leaves None."""
        stated, found = {flag.dest for flag in flags}, []
        keywords = (keyword for call in self._calls for keyword in call.keywords)
        for table in (keyword.value for keyword in keywords if keyword.arg == "args_defaults"):
            for name, value in (
                zip(table.keys, table.values, strict=True) if isinstance(table, ast.Dict) else ()
            ):
                if isinstance(name, ast.Constant) and isinstance(value, ast.Constant):
                    flag = Flag(f"--{name.value!s}".replace("_", "-"), Position(self._path, value.lineno))
                    if flag.key and flag.key.default is None and flag.dest not in stated and value.value:
                        flag.words = [Word((str(value.value),), flag.position)] if flag.key.nargs != 0 else []
                        stated.add(flag.dest)
                        found.append(flag)
        return found

    def mark_own_flags(self, args: Arguments) -> None:
        """A flag that the program registers is no misspelling, though only the program knows what it does."""
        registering = (call for call in self._calls if getattr(call.func, "attr", "") == "add_argument")
        own = {name.value for call in registering for name in call.args if isinstance(name, ast.Constant)}
        for flag in args.flags:
            setting = args.draft.settings[flag.name]
            if flag.key is None and flag.name in own and not setting.keys:
                note = f"a flag of {self._path}, not of Megatron"
                args.draft.mark(setting, "unknown", note)
                hint = "If it affects training, port it by hand."
                args.draft.report("warning", "unknown-setting", f"{flag.name} is {note}", flag.position, hint)
