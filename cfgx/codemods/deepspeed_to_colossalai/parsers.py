"""Whether a script's command line takes `--local_rank`, other than through argparse's `add_argument`."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from cfgx.codemods.engine.module import Module
from cfgx.codemods.engine.nodes import Function, constant, last_name, parent
from cfgx.codemods.engine.project import Project

_FROM_SIGNATURE = ("Fire", "cli", "CLI", "HfArgumentParser", "TrlParser", "add_arguments", "parse")
_BY_NAME = {"option": "--local_rank", "Option": "--local_rank", "DEFINE_integer": "local_rank"}


def takes_local_rank(project: Project, script: Module) -> bool:
    """A parameter or field of that name counts only in what the parser is built from."""
    for callee, flag in _BY_NAME.items():
        if any(constant(each) == flag for call in script.calls.get(callee, ()) for each in call.args):
            return True
    calls = (call for callee in _FROM_SIGNATURE for call in script.calls.get(callee, ()))
    given = (each for call in calls for each in (*call.args, *(keyword.value for keyword in call.keywords)))
    names = [name for each in given for name in _names(each)]
    for name in names:
        modules = project.mentioning(name, among=project.below(script.path))
        found = [node for module in modules for node in module.bindings.get((module.tree, name), ())]
        own = [node for node in found if not isinstance(node, ast.alias)]
        if any(map(_has_local_rank, own)) or (not own and name.endswith(("TrainingArguments", "SFTConfig"))):
            return True
        for node in own:
            sources = node.bases if isinstance(node, ast.ClassDef) else [getattr(parent(node), "value", node)]
            for source in sources:
                if isinstance(source, ast.Attribute) and source.attr.endswith("TrainingArguments"):
                    return True
                names += [each for each in _names(source) if each not in names]
    return False


def _names(node: ast.AST) -> Iterator[str]:
    listed = node.elts if isinstance(node, ast.Tuple | ast.List) else [node]
    return (last_name(each) for each in listed if isinstance(each, ast.Name | ast.Attribute))


def _has_local_rank(node: ast.AST) -> bool:
    if isinstance(node, Function):
        return any(each.arg == "local_rank" for each in (*node.args.args, *node.args.kwonlyargs))
    return isinstance(node, ast.ClassDef) and any(
        (isinstance(each, ast.AnnAssign) and last_name(each.target) == "local_rank")
        or (isinstance(each, Function) and each.name == "__init__" and _has_local_rank(each))
        for each in node.body
    )
