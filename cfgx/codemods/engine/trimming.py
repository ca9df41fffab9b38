"""Leaves out the methods of a support module's classes that no code of the repository names."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Iterable, Sequence
from functools import cache, lru_cache

from cfgx.codegen.imports import is_standard
from cfgx.codegen.template import defined_name, first_line
from cfgx.codemods.engine.flow import Flow
from cfgx.codemods.engine.nodes import parent
from cfgx.syntax.python_parser import parse_python

IsNamed = Callable[[str], bool]
_CALLED_BY_TORCH = re.compile(
    r"__\w+__|forward|step|zero_grad|(load_)?state_dict|param_groups|defaults|parameters|named_\w+"
)
_KNOWN_LIBRARIES = ("torch", "deepspeed", "colossalai", "wandb", "tqdm", "torchinfo")
"""These call none of an engine's own methods."""
_parsed = lru_cache(maxsize=32)(parse_python)
"""A class is trimmed again until what the module itself reads is settled."""


def named_in(texts: Sequence[bytes]) -> IsNamed:
    """Whether any of this code has a name as an attribute or a string, in whatever role."""

    @cache
    def is_named(name: str) -> bool:
        word = name.encode()
        pattern = re.compile(rb"""%s\b(?<=[."']%s)""" % (word, word))
        return any(word in text and pattern.search(text) for text in texts)

    return is_named


def goes_to_a_library(flow: Flow, uses: Iterable[ast.expr]) -> bool:
    """Whether the object is handed to code that cannot be read, and that may call any of its methods."""
    for use in uses:
        call = parent(parent(use)) if isinstance(parent(use), ast.keyword) else parent(use)
        if isinstance(call, ast.Call) and call.func is not use:
            package = flow.name(call.func).partition(".")[0]
            is_own = any(not isinstance(each, ast.alias) for each in flow.bindings(call.func))
            if package and not (is_own or is_standard(package) or package in _KNOWN_LIBRARIES):
                return True
    return False


def names_read(text: str) -> set[str]:
    """The members that the support module itself may use: attributes, strings, and what an alias is given."""
    return set(re.findall(r"""(?:[."']|= )(\w+)""", text))


def members(cls: ast.ClassDef) -> dict[str, ast.stmt]:
    """Its methods, and their other names."""
    methods = {each.name for each in cls.body if isinstance(each, ast.FunctionDef)}
    return {
        defined_name(each): each
        for each in cls.body
        if isinstance(each, ast.FunctionDef)
        or (isinstance(each, ast.Assign) and getattr(each.value, "id", "") in methods)
    }


def trimmed(code: str, is_named: IsNamed) -> str:
    """One definition. A class loses the methods that are not named, each with the blank line above it."""
    if not code.startswith("class "):
        return code
    (cls,), lines = _parsed(code).body, code.split("\n")
    assert isinstance(cls, ast.ClassDef)
    if not all(ast.unparse(base).startswith("torch.") for base in cls.bases):
        return code  # a framework may call what it overrides
    for name, member in reversed(members(cls).items()):
        if not (member is cls.body[0] or _CALLED_BY_TORCH.fullmatch(name) or is_named(name)):
            start = first_line(member) - 1
            del lines[start - (not lines[start - 1]) : member.end_lineno]
    return "\n".join(lines)
