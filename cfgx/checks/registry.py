"""Finds the rules by walking their folders, so that a new one edits no list."""

from __future__ import annotations

import os
import sys
from functools import cache
from importlib import import_module
from importlib.util import module_from_spec
from types import ModuleType

from cfgx.base.loading import module_spec
from cfgx.checks.rule import Rule

COMMON = "common"
_ROOT = os.path.join(os.path.dirname(__file__), "rules")


@cache
def homes() -> dict[str, str]:
    """Each code and its folder, without importing a rule. A file named `_like_this` is shared code."""
    return {
        name.removesuffix(".py").replace("_", "-"): folder
        for folder in sorted(os.listdir(_ROOT))
        if not folder.startswith("_")
        for name in sorted(os.listdir(os.path.join(_ROOT, folder)))
        if name.endswith(".py") and not name.startswith("_")
    }


def _module_name(code: str) -> str:
    return f"{__package__}.rules.{homes()[code]}.{code.replace('-', '_')}"


def _path(code: str) -> str:
    return os.sep.join((_ROOT, homes()[code], f"{code.replace('-', '_')}.py"))


@cache
def rule_named(code: str) -> Rule:
    name = _module_name(code)
    rule: Rule = (import_module(name) if name in sys.modules else _load(name, _path(code))).check
    return rule


def _load(name: str, path: str) -> ModuleType:
    """An import without the search, which would take a third of the time of a job's many rules."""
    spec = module_spec(name, path)
    module = module_from_spec(spec)
    assert spec.loader is not None
    spec.loader.exec_module(module)
    return sys.modules.setdefault(name, module)


@cache
def rules_in(folder: str) -> tuple[Rule, ...]:
    return tuple(rule_named(code) for code, home in homes().items() if home == folder)


@cache
def file_rules_in(folder: str) -> tuple[Rule, ...]:
    """Its few rules on single files. The others are not imported, since a file may only mention a dialect."""
    return tuple(rule_named(code) for code, home in homes().items() if home == folder and _is_file_rule(code))


def _is_file_rule(code: str) -> bool:
    if _module_name(code) in sys.modules:
        return rule_named(code).syntax is not None
    with open(_path(code), "rb") as stream:
        return b"@file_rule(" in stream.read()


def all_rules() -> list[Rule]:
    return [rule_named(code) for code in homes()]
