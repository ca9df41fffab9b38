"""The Python program that a launch starts: the defaults that it overrides, and the flags that it adds."""

from __future__ import annotations

import ast
import os
import posixpath
import re
from collections.abc import Sequence
from functools import cached_property

from cfgx.base.files import Files, Source
from cfgx.base.findings import CfgxError
from cfgx.base.patterns import lazy_pattern
from cfgx.base.values import Position
from cfgx.syntax.python_parser import parse_file_or_empty
from cfgx.syntax.shell import Word
from cfgx.translator.megatron.arguments import MegatronArguments
from cfgx.translator.megatron.entry_code import TRAIN_TEMPLATE
from cfgx.translator.megatron.flags import MegatronFlag
from cfgx.translator.read import TRAIN_PROGRAM

_STOCK = lazy_pattern(r"pretrain_(?:gpt2?|bert|t5|mamba|hybrid)\.py")
# Megatron's own GPT program adds only Model Optimizer's flags.
_ADDS_FLAGS = lazy_pattern(r"extra_args_provider\s*=\s*(?!None|add_modelopt_args)\S|ignore_unknown_args")
_VENDORED = ("megatron/training/arguments.py", "megatron/arguments.py")
_PARSERS = (*_VENDORED, "arguments.py")
_FOLDERS_UP = 5
_FORK_FLAGS = 3  # this many flags that no release has are a fork's, not slips


def _is_written(source: Source) -> bool:
    from cfgx.codegen.written_files import is_own_file

    return is_own_file(TRAIN_TEMPLATE, source.text)


class MegatronProgram:
    """The training program, as far as its text changes Megatron's parser."""

    def __init__(self, script: Word | None, source: Source | None, files: Files, folder: str) -> None:
        """`folder` is the launch script's."""
        self.name = posixpath.basename(script.shown) if script else ""
        self.spelling = script.value if script and isinstance(script.value, str) else self.name
        """Its path in the launch, where that is known."""
        self._folder = folder
        self.is_found = source is not None
        self.is_written = source is not None and self.name == TRAIN_PROGRAM and _is_written(source)
        """Whether it is the train.py that cfgx writes, unedited."""
        self.is_stock = self.is_written or (
            _STOCK.fullmatch(self.name) is not None and not (source and _ADDS_FLAGS.search(source.text))
        )
        """Whether it is that or one of Megatron's own training programs, as far as can be seen."""
        self._files = files
        self._path = source.path if source else ""
        self._calls: list[ast.Call] = []
        if source is not None and ("args_defaults" in source.text or "add_argument" in source.text):
            tree = parse_file_or_empty(source)
            self._calls = [node for node in ast.walk(tree) if isinstance(node, ast.Call)]

    @property
    def acts_as(self) -> str:
        """The name by which to tell what it trains."""
        return "pretrain_gpt.py" if self.is_written else self.name

    def default_flags(self, flags: Sequence[MegatronFlag]) -> list[MegatronFlag]:
        """`args_defaults` as flags. Megatron applies one only where its parser leaves None."""
        stated, found = {flag.dest for flag in flags}, []
        keywords = (keyword for call in self._calls for keyword in call.keywords)
        for table in (keyword.value for keyword in keywords if keyword.arg == "args_defaults"):
            for name, value in (
                zip(table.keys, table.values, strict=True) if isinstance(table, ast.Dict) else ()
            ):
                if isinstance(name, ast.Constant) and isinstance(value, ast.Constant):
                    flag = MegatronFlag(
                        f"--{name.value!s}".replace("_", "-"), Position(self._path, value.lineno)
                    )
                    if flag.key and flag.key.default is None and flag.dest not in stated and value.value:
                        flag.words = [Word((str(value.value),), flag.position)] if flag.key.nargs != 0 else []
                        stated.add(flag.dest)
                        found.append(flag)
        return found

    def registers(self, name: str) -> bool:
        calls = (call for call in self._calls if getattr(call.func, "attr", "") == "add_argument")
        return any(
            isinstance(text, ast.Constant) and text.value == name for call in calls for text in call.args
        )

    def definer(self, name: str) -> str | None:
        """The file that adds this very spelling: the program, or a fork's parser in a folder above."""
        return self._path if self.registers(name) else self._fork_flags.get(name)

    @cached_property
    def _fork_flags(self) -> dict[str, str]:
        folders = [os.path.dirname(self._path) if self._path else self._folder]
        for _ in range(_FOLDERS_UP):
            folders.append(os.path.dirname(folders[-1]))
        files = self._files.replaced({})  # these files are no part of the job
        found: dict[str, str] = {}
        for path in dict.fromkeys(os.path.join(folder, name) for folder in folders for name in _PARSERS):
            try:
                source = files.read(path)
            except CfgxError:
                continue
            added = r"""(?m)^[^#\n]*add_argument\(\s*["'](--[\w.-]+)"""
            found |= dict.fromkeys(re.findall(added, source.text) if source else (), path)
        return found

    def uses_common_parser(self, flags: Sequence[MegatronFlag]) -> bool:
        """Whether the pinned release's own parser reads the flags, and no copy beside the program."""
        folder = os.path.dirname(self._path)
        if self._path and any(self._files.is_file(os.path.join(folder, path)) for path in _VENDORED):
            return False
        return (self.is_stock or not self.name) and sum(flag.key is None for flag in flags) < _FORK_FLAGS

    def mark_own_flags(self, args: MegatronArguments) -> None:
        """A flag that the program registers is no misspelling, though only the program knows what it does."""
        for flag in args.flags:
            setting = args.draft.settings[flag.name]
            if self.is_written and flag.name == "--stop-at-step":
                args.draft.mark(setting, "outside", "only interrupts the run")
            elif flag.key is None and not setting.keys and (path := self.definer(flag.name)):
                note = f"a flag of {path}, not of Megatron"
                args.draft.mark(setting, "unknown", note)
                hint = "If it affects training, port it by hand."
                args.draft.report(
                    "info",
                    "unknown-setting",
                    f"{flag.name} is {note}",
                    flag.position,
                    hint,
                    about=(flag.name,),
                )
