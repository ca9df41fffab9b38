"""Adds the imports and helper functions that edits need, and drops the imports that they leave unused."""

from __future__ import annotations

import ast
import re
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import libcst as cst
import libcst.matchers as m

from cfgx.codemods.engine import layout
from cfgx.codemods.engine.edits import FileEdits
from cfgx.codemods.engine.import_order import ImportBlock, imported_module
from cfgx.syntax.python_parser import python_tree

_BLANK = cst.EmptyLine(indent=False)
_SETS_ENVIRONMENT = re.compile(r"environ(\[.*\] *=[^=]|\.(setdefault|update)\()|\b(putenv|load_dotenv)\(")


def add_to_top(edited: cst.Module, original: cst.Module, file: FileEdits) -> cst.Module:
    local = {line for lines in file.local_imports.values() for line in lines}
    file = replace(
        file,
        imports=[line for line in file.imports if line not in local],
        late_imports=[line for line in file.late_imports if line not in local],
    )
    if not file.imports and not file.late_imports and not file.definitions:
        return edited
    place = _end_of_imports(edited, original, file)
    head = ImportBlock(edited, list(edited.body[:place]), file)
    head.add(file.imports)
    body: list[Any] = [*head.statements, *edited.body[place:]]
    had_imports = any(map(imported_module, edited.body[:place]))
    place = len(head.statements)
    new: list[Any] = []
    if file.late_imports:
        late = ImportBlock(edited, [], file)
        late.add(line for line in file.late_imports if line.startswith("from "))
        paths = dict.fromkeys(line for line in file.late_imports if not line.startswith("from "))
        new += [_BLANK, *layout.statements(edited, "\n".join(paths), 0), *late.statements]
    for definition in file.definitions:
        new += [_BLANK, _BLANK, *layout.statements(edited, definition, 0)]
    if place < len(body) and (new or not had_imports):
        leading = list(body[place].leading_lines)
        while leading and not leading[0].comment:
            leading.pop(0)
        # To an import sorter, a comment with a blank line below it is no part of the definition.
        is_definition = file.definitions or (
            isinstance(body[place], cst.FunctionDef | cst.ClassDef) and all(line.comment for line in leading)
        )
        body[place] = body[place].with_changes(
            leading_lines=[*[_BLANK] * (2 if is_definition else 1), *leading]
        )
    body[place:place] = new
    return edited.with_changes(body=layout.settle(body)[0])


def _added_names(file: FileEdits) -> set[str]:
    lines = (line for line in (*file.imports, *file.late_imports) if line.startswith(("from ", "import ")))
    return {line.split()[-1] for line in lines}


def _end_of_imports(edited: cst.Module, original: cst.Module, file: FileEdits) -> int:
    """After the last import that comes before any definition, any edit, and any use of an added name.

    Libraries read HF_HOME or CUDA_VISIBLE_DEVICES as they are imported. So if the file set its environment
    before it imported the old framework, it does so before it imports the new one.
    """
    use = m.Name(m.MatchIfTrue(_added_names(file).__contains__))
    place = int(original.get_docstring() is not None)
    is_in_head, is_before_framework = True, True
    for index, (new, old) in enumerate(zip(edited.body, original.body, strict=False)):
        if imported_module(old).partition(".")[0] in file.retired:
            is_before_framework = False
        if imported_module(new):
            place = index + 1 if is_in_head else place
        elif not (is_in_head or is_before_framework) or not new.deep_equals(old) or m.findall(new, use):
            break
        elif isinstance(old, cst.FunctionDef | cst.ClassDef):
            is_in_head = False
        elif is_before_framework and _SETS_ENVIRONMENT.search(original.code_for_node(old)):
            place, is_in_head = index + 1, True
    return place


def _read_names(text: str, retired: Collection[str] = ()) -> set[str]:
    """The names that are read, and those that `__all__` lists. `deepspeed = None` keeps no retired import."""
    names = set()
    for node in ast.walk(python_tree(text)):
        if isinstance(node, ast.Name) and not (isinstance(node.ctx, ast.Store) and node.id in retired):
            names.add(node.id)
        elif isinstance(node, ast.Assign) and getattr(node.targets[0], "id", "") == "__all__":
            names.update(str(each.value) for each in ast.walk(node) if isinstance(each, ast.Constant))
    return names


def drop_unused(tree: cst.Module, file: FileEdits) -> cst.Module:
    lines = [line.split() for line in (*file.imports, *file.late_imports)]
    added = _added_names(file)
    taken_over = {w[-1] for w in lines if w[0] == "from" and w[1].partition(".")[0] not in file.retired}
    is_used = _read_names(tree.code, file.retired) | file.exported
    idle_stars = {module for module, names in file.starred.items() if names.isdisjoint(is_used - taken_over)}
    return tree.visit(_Dropper(_read_names(file.text) | added, is_used, file.retired, idle_stars, taken_over))


def _is_emptied_guard(original: Any, updated: Any) -> bool:
    """Whether it is a `try` or an `if` that held only imports that went, and binds nothing else."""
    if not isinstance(updated, cst.Try | cst.If) or updated.orelse or updated.body.body:
        return False
    if isinstance(updated, cst.If):
        return bool(original.body.body) and not m.findall(updated.test, m.Call() | m.NamedExpr())
    imported = {name.value for name in m.findall(original.body, m.Name()) if isinstance(name, cst.Name)}
    assigned = m.AssignTarget(~m.Name(m.MatchIfTrue(imported.__contains__)))
    others = m.OneOf(m.Import(), m.ImportFrom(), m.FunctionDef(), m.ClassDef(), m.AnnAssign(), assigned)
    return bool(imported) and not updated.finalbody and not m.findall(updated, others)


def _without_leading_blank(items: list[Any]) -> list[Any]:
    """The gap that set a new import apart from one that has gone."""
    lines = getattr(items[0], "leading_lines", ()) if items else ()
    if lines and not any(line.comment for line in lines):
        return [items[0].with_changes(leading_lines=()), *items[1:]]
    return items


class _Dropper(cst.CSTTransformer):
    def __init__(
        self,
        was_used: set[str],
        is_used: set[str],
        retired: set[str],
        idle_stars: set[str],
        taken_over: set[str],
    ) -> None:
        self.was_used, self.is_used, self.retired, self.idle_stars = was_used, is_used, retired, idle_stars
        self._emptied: set[cst.CSTNode] = set()
        self.taken_over = taken_over

    def on_visit(self, node: cst.CSTNode) -> bool:
        return not isinstance(node, cst.SimpleStatementLine | cst.BaseExpression | cst.Parameters)

    def on_leave(self, original_node: Any, updated_node: Any) -> Any:
        if _is_emptied_guard(original_node, updated_node):
            self._emptied.add(updated_node)
        if not isinstance(updated_node, cst.IndentedBlock | cst.Module):
            return updated_node
        items: list[Any] = []
        gap = False
        statement: Any
        for statement in updated_node.body:
            kept = self._kept(statement)
            if gap and kept is not None and kept.leading_lines and not kept.leading_lines[0].comment:
                items.pop()
            if kept is None:
                items += [
                    *statement.leading_lines,
                    *layout.keep_comments(statement.with_changes(leading_lines=()), []),
                ]
            else:
                items.append(kept)
            gap = (
                kept is None
                and bool(items)
                and isinstance(items[-1], cst.EmptyLine)
                and not items[-1].comment
            )
        if isinstance(updated_node, cst.Module):
            starts_anew = not updated_node.header
        else:
            starts_anew = bool(updated_node.body) and self._kept(updated_node.body[0]) is None
        if starts_anew:
            items = _without_leading_blank(items)
        body, footer = layout.settle(items)
        return updated_node.with_changes(body=body, footer=[*footer, *updated_node.footer])

    def _kept(self, statement: Any) -> Any:
        if statement in self._emptied:
            return None
        module = imported_module(statement)
        if not module or len(statement.body) > 1:
            return statement
        if isinstance(statement.body[0].names, cst.ImportStar):
            return None if module in self.idle_stars else statement
        small = statement.body[0]
        is_from = isinstance(small, cst.ImportFrom)
        names = [
            alias for alias in small.names if self._stays(alias, module if is_from else alias.evaluated_name)
        ]
        if len(names) == len(small.names):
            return statement
        if not names:
            return None
        if not layout.comments_in(names[-1]):
            names[-1] = names[-1].with_changes(comma=small.names[-1].comma)
        return statement.with_changes(body=[small.with_changes(names=names)])

    def _stays(self, alias: cst.ImportAlias, module: str) -> bool:
        name = alias.evaluated_alias or alias.evaluated_name.partition(".")[0]
        if module.partition(".")[0] in self.retired:
            return name in self.is_used and name not in self.taken_over
        return name in self.is_used or name not in self.was_used
