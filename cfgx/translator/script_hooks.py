"""The code of a train script that makes its labels, and its callbacks. cfgx compares both as text."""

from __future__ import annotations

import ast
import os
import re
from collections.abc import Iterator
from copy import deepcopy

from cfgx.base.files import Files
from cfgx.base.patterns import lazy_pattern
from cfgx.translator.own_code import OwnCode, callee

_MASKS = lazy_pattern(
    r"-100\b|(?i:ignore_(?:index|id|token))|loss_mask|label_pad|completion_mask|assistant_\w*mask"
)
_SETS_LABELS = lazy_pattern(r"""\blabels?(?:'\])?(?:\[.*\])* [+]?= |'labels': |\blabels=""")
_TRAINS = lazy_pattern(r"\.backward\(|Trainer\w*\(|\.train_batch\(|\.initialize\(|\.boost\(")
_ONLY_MEASURES = lazy_pattern(r"metric|(?:^|_)(?:eval|evaluate|predict|test|validate)(?:_|$)", re.I)
_OF_THE_DATA = lazy_pattern(r"data|collat|process|tokeniz|mask|label|encode", re.I)
_HOOKS = ("data_collator", "collate_fn", "formatting_func")
_TRANSFORMS = ("map", "filter", "with_transform", "set_transform")
_REPORTING_CALLBACK = lazy_pattern(
    r"(?:Wandb|TensorBoard|MLflow|Comet|ClearML|Neptune|SwanLab|DVCLive|Trackio|CodeCarbon|\w*Progress|Printer)"
    r"Callback"
)
_STEERS = lazy_pattern(r"should_(?:training|epoch)_stop|optimizer|scheduler|requires_grad|set_epoch")
MAX_IMPORT_DEPTH = 2
_Definition = ast.FunctionDef | ast.ClassDef


def label_code(code: OwnCode, files: Files, depth: int = 0) -> dict[str, str]:
    """Its collators, what it maps over its data, and whatever sets or masks labels, with their helpers."""
    found = _excerpt(code, list(_label_nodes(code.tree.body)))
    for node in code.nodes if depth < MAX_IMPORT_DEPTH else ():
        if isinstance(node, ast.Import | ast.ImportFrom) and _OF_THE_DATA.search(ast.unparse(node)):
            for source in filter(None, map(files.read, _imported_paths(code, node))):
                found |= label_code(OwnCode(source), files, depth + 1)
    return found


def callback_code(code: OwnCode) -> dict[str, str]:
    """The callbacks that a Trainer is given, apart from those that are seen only to report."""
    return _excerpt(code, callbacks(code))


def callbacks(code: OwnCode) -> list[ast.AST]:
    """The calls that make them, and the expressions that cannot be traced to such calls."""
    if "allback" not in code.source.text:
        return []
    given: list[ast.AST] = [
        n.value for n in code.nodes if isinstance(n, ast.keyword) and n.arg == "callbacks"
    ]
    given += [
        node
        for node in code.nodes
        if isinstance(node, ast.Call) and re.fullmatch(r"(?:add|remove|pop)_callback", callee(node))
    ]
    names = {part.id for each in given for part in ast.walk(each) if isinstance(part, ast.Name)}
    for node in code.nodes:
        match node:
            case (
                ast.Assign(targets=[ast.Name(id=name)], value=value)
                | ast.AugAssign(target=ast.Name(id=name), value=value)
            ) if name in names and "Trainer" not in ast.unparse(value).partition("(")[0]:
                given += [value] if "allback" in name + ast.unparse(value) else []
            case ast.Call(func=ast.Attribute(value=ast.Name(id=name), attr="append" | "extend" | "insert")):
                given += node.args[-1:] if name in names else []
    listed = (part for each in given for part in getattr(each, "elts", [each]))
    return [each for each in listed if not isinstance(each, ast.Constant) and not _only_reports(code, each)]


def _only_reports(code: OwnCode, node: ast.AST) -> bool:
    if isinstance(node, ast.Call) and callee(node).endswith("_callback") and node.args:
        node = node.args[0]
    name = ast.unparse(node).partition("(")[0].rpartition(".")[2]
    own = next((each for each in code.nodes if isinstance(each, ast.ClassDef) and each.name == name), None)
    if own is not None:
        return not _STEERS.search(ast.unparse(own)) and "Stop" not in "".join(map(ast.unparse, own.bases))
    # What a variable holds is listed where it is assigned.
    return bool(_REPORTING_CALLBACK.fullmatch(name)) or (isinstance(node, ast.Name) and name.islower())


def _label_nodes(body: list[ast.stmt]) -> Iterator[ast.AST]:
    for node in body:
        text = ast.unparse(node)
        if isinstance(node, _Definition) and _ONLY_MEASURES.search(node.name):
            continue
        if _TRAINS.search(text) and hasattr(node, "body"):
            yield from _label_nodes([*node.body, *getattr(node, "orelse", ())])
        elif not _TRAINS.search(text) and (
            _MASKS.search(text) or (isinstance(node, _Definition) and _SETS_LABELS.search(text))
        ):
            yield node
        else:
            yield from (
                part for call in ast.walk(node) if isinstance(call, ast.Call) for part in _hooks(call)
            )


def _hooks(call: ast.Call) -> Iterator[ast.AST]:
    if "Collator" in callee(call):
        yield call
    elif callee(call) in _TRANSFORMS and isinstance(call.func, ast.Attribute):
        yield from call.args[:1]
    for keyword in call.keywords:
        if keyword.arg in _HOOKS and not isinstance(keyword.value, ast.Constant):
            yield keyword.value


def _imported_paths(code: OwnCode, node: ast.Import | ast.ImportFrom) -> list[str]:
    names = [alias.name for alias in node.names]
    if isinstance(node, ast.ImportFrom):
        names = [node.module or "", *(f"{node.module or ''}.{name}" for name in names)]
    folder = os.path.dirname(code.source.path)
    stems = (os.path.join(folder, *name.split(".")) for name in names)
    return [stem + end for stem in stems for end in (".py", "/__init__.py")]


def _excerpt(code: OwnCode, nodes: list[ast.AST]) -> dict[str, str]:
    """The nodes, and the functions, classes and constants that they name: from shape to first line."""
    defined: dict[str, ast.AST] = {n.name: n for n in code.nodes if isinstance(n, _Definition)}
    for statement in code.tree.body:
        match statement:
            case ast.Assign(targets=[ast.Name(id=name)], value=value) if name.isupper() or isinstance(
                value, ast.Constant
            ):
                defined[name] = statement
    variables = {n.id for n in code.nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    variables |= {n.arg for n in code.nodes if isinstance(n, ast.arg)}
    found, seen = {}, set()
    while nodes:
        node = nodes.pop(0)
        if node not in seen:
            seen.add(node)
            names = {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}
            nodes += [defined[name] for name in sorted(names & defined.keys())]
            if not (isinstance(node, ast.Name) and node.id in variables | defined.keys()):
                found[_shape(node, variables - defined.keys())] = _headline(node)
    return found


def _headline(node: ast.AST) -> str:
    if isinstance(node, _Definition):
        lines = (line.strip() for line in ast.unparse(node).split("\n"))
        return f"{node.name}: " + ("; ".join(filter(_MASKS.search, lines))[:120] or "its code")
    return ast.unparse(node).partition("\n")[0]


def _shape(node: ast.AST, variables: set[str]) -> str:
    """Its text with the variables numbered, so that renaming one changes nothing and swapping two does."""
    copy, numbers = deepcopy(node), dict[str, int]()
    for part in ast.walk(copy):
        if isinstance(part, ast.Name) and part.id in variables:
            part.id = f"_{numbers.setdefault(part.id, len(numbers))}"
        elif isinstance(part, ast.arg) and part.arg in variables:
            part.arg, part.annotation = f"_{numbers.setdefault(part.arg, len(numbers))}", None
        elif isinstance(part, _Definition) and ast.get_docstring(part) is not None:
            part.body = part.body[1:] or [ast.Pass()]
    return ast.unparse(copy)
