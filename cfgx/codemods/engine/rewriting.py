"""Applies one Python file's edits with libcst."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby, takewhile
from typing import Any

import libcst as cst
from libcst.metadata import MetadataWrapper, PositionProvider

from cfgx.codemods.engine import layout
from cfgx.codemods.engine.edits import MARKER, EditError, FileEdits, NodeEdit
from cfgx.codemods.engine.import_order import ImportBlock, imported_module
from cfgx.codemods.engine.imports import add_to_top, drop_unused
from cfgx.codemods.engine.module import NodeSpan

_ON_EXPRESSIONS = ("expression", "call")


def rewrite(file: FileEdits) -> str:
    try:
        tree = cst.parse_module(file.text)
        # libcst takes a backslash that ends the last comment, as in GBK it may, for a continuation.
        tree = tree.with_changes(has_trailing_newline=file.text.endswith(("\n", "\r")))
        if tree.code != file.text:
            tree = _with_whole_footer(tree, file.text)
        if tree.code != file.text:
            raise EditError("libcst would not keep this file's other bytes")
        rewriter = _Rewriter(tree, file)
        edited = tree.visit(rewriter)
        if missed := [
            edit for edit in file.edits if edit not in rewriter.done and not rewriter.is_covered(edit)
        ]:
            raise EditError(f"the code at line {missed[0].span[0]} cannot be edited in place")
        if all(edit.kind == "comment" for edit in file.edits) and not file.retired:
            return edited.code
        return drop_unused(add_to_top(edited, tree, file), file).code
    except (cst.ParserSyntaxError, cst.CSTValidationError, SyntaxError, RecursionError) as error:
        raise EditError(f"libcst refuses the code: {str(error).splitlines()[0]}") from error


def _with_whole_footer(tree: cst.Module, text: str) -> cst.Module:
    """Of several indented comments after the last top-level statement, libcst keeps only the last."""
    above = tree.with_changes(footer=(), has_trailing_newline=True).code
    if not text.startswith(above):
        return tree
    rest = text[len(above) :] + ("" if tree.has_trailing_newline else tree.default_newline)
    return tree.with_changes(footer=cst.parse_module(rest, tree.config_for_parsing).header)


class _Rewriter(cst.CSTTransformer):
    """Makes each edit at the node of its span, the inner ones first."""

    def __init__(self, tree: cst.Module, file: FileEdits) -> None:
        self.tree, self._file, edits = tree, file, file.edits
        self.done: set[NodeEdit] = set()
        self._edits = edits
        self._lines = {line for edit in edits for line in range(edit.span[0], edit.span[2] + 1)}
        self._ranges = MetadataWrapper(tree, unsafe_skip_copy=True).resolve(PositionProvider)
        self._expressions: dict[NodeSpan, cst.BaseExpression] = {}
        self._on_expression: dict[cst.CSTNode, list[NodeEdit]] = defaultdict(list)
        self._on_statement: dict[tuple[int, int], list[NodeEdit]] = defaultdict(list)
        self._active: set[cst.CSTNode] = set()
        for node in self._ranges:
            if isinstance(node, cst.BaseExpression):
                self._expressions[self._span(node)] = node
        for edit in edits:
            if edit.kind not in _ON_EXPRESSIONS:
                self._on_statement[edit.span[:2]].append(edit)
            elif edit.span in self._expressions:
                self._on_expression[self._expressions[edit.span]].append(edit)

    def _span(self, node: cst.CSTNode) -> NodeSpan:
        """As `ast` counts it, which takes in a tuple's parentheses."""
        first = last = self._ranges[node]
        if isinstance(node, cst.Tuple | cst.GeneratorExp) and node.lpar:
            first, last = self._ranges[node.lpar[-1]], self._ranges[node.rpar[0]]
        return first.start.line, first.start.column, last.end.line, last.end.column

    def is_covered(self, edit: NodeEdit) -> bool:
        """Whether the edit lies in code that another one has replaced."""
        return any(
            other.kind in ("expression", "statement")
            and other.span[:2] <= edit.span[:2]
            and edit.span[2:] <= other.span[2:]
            and edit.span in self._expressions
            for other in self.done
        )

    def _fill(self, template: str) -> str:
        return MARKER.sub(self._marked, template)

    def _marked(self, match: re.Match[str]) -> str:
        first, start, last, end = map(int, match.groups()[:4])
        node = self._expressions.get((first, start, last, end))
        if node is None:
            return match[5]
        edited = node.visit(self)
        assert isinstance(edited, cst.BaseExpression)
        return layout.loose_code(self.tree, edited)

    def _expression(self, template: str) -> cst.BaseExpression:
        return cst.parse_expression(self._fill(template), self.tree.config_for_parsing)

    def on_visit(self, node: cst.CSTNode) -> bool:
        if isinstance(node, cst.SimpleStatementLine):
            span = self._span(node)
            return not self._lines.isdisjoint(range(span[0], span[2] + 1))
        return True

    def on_leave(self, original_node: Any, updated_node: Any) -> Any:
        original, node = original_node, updated_node
        if original in self._on_expression and original not in self._active:
            self._active.add(original)
            for edit in sorted(self._on_expression[original]):
                node = self._edit_call(node, edit.code) if edit.kind == "call" else self._replace(node, edit)
                self.done.add(edit)
            self._active.remove(original)
        elif isinstance(original, cst.If) and isinstance(original.orelse, cst.If):
            edits = self._edits_of(original.orelse)
            if all(edit.kind == "comment" for edit in edits):
                return node.with_changes(orelse=self._apply(node.orelse, edits)[0])
            bare = node.orelse.with_changes(leading_lines=())
            block = cst.IndentedBlock(layout.settle(self._apply(bare, edits))[0])
            return node.with_changes(orelse=cst.Else(block, leading_lines=node.orelse.leading_lines))
        elif isinstance(original, cst.SimpleStatementSuite):
            if any(map(self._edits_of, original.body)):
                line = cst.SimpleStatementLine(node.body, trailing_whitespace=node.trailing_whitespace)
                body, footer = layout.settle(self._line(original.body, line))
                return cst.IndentedBlock(body, footer=footer)
        elif isinstance(original, cst.IndentedBlock | cst.Module):
            items: list[Any] = []
            pairs = zip(original.body, node.body, strict=True)
            # A run of imports is one group, and any other statement a group of its own.
            for _, group in groupby(pairs, lambda pair: bool(imported_module(pair[0])) or pair[0]):
                items += self._group(list(group))
            body, footer = layout.settle(items)
            return node.with_changes(body=body, footer=[*footer, *node.footer])
        return node

    def _group(self, pairs: Sequence[tuple[Any, Any]]) -> list[Any]:
        items: list[Any] = []
        lines: list[str] = []
        for before, after in pairs:
            lines += self._file.local_imports.get(self._span(before)[:2], ())
            if isinstance(before, cst.SimpleStatementLine):
                items += self._line(before.body, after)
            else:
                items += self._apply(after, self._edits_of(before))
        if not lines:
            return items
        body, footer = layout.settle(items)
        imports = list(takewhile(imported_module, body))
        block = ImportBlock(self.tree, list(imports), self._file)
        block.add(lines)
        return [
            *([] if body else footer),
            *block.statements,
            *body[len(imports) :],
            *(footer if body else []),
        ]

    def _edits_of(self, statement: cst.CSTNode) -> list[NodeEdit]:
        return self._on_statement.get(self._span(statement)[:2], [])

    def _replace(self, node: cst.BaseExpression, edit: NodeEdit) -> cst.BaseExpression:
        new = self._expression(edit.code[0])
        keeps_parentheses = node.lpar and not new.lpar and not isinstance(node, cst.Tuple)
        return new.with_changes(lpar=node.lpar, rpar=node.rpar) if keeps_parentheses else new

    def _edit_call(self, call: cst.Call, code: Sequence[str]) -> cst.Call:
        steps = dict.fromkeys(zip(code[1::2], code[2::2], strict=True))
        kept: list[cst.Arg | None] = list(call.args)
        labels = [arg.keyword.value if arg.keyword else str(index) for index, arg in enumerate(call.args)]
        added = []
        for label, step in steps:
            verb, _, rest = step.partition(" ")
            index = labels.index(label) if label in labels else None
            if index is None or (arg := kept[index]) is None:
                if verb == "value":
                    added.append(layout.keyword(cst.Arg(self._expression(rest)), label))
            elif verb == "drop":
                kept[index] = None
            elif verb == "name":
                kept[index], labels[index] = layout.keyword(arg, rest), rest
            else:
                kept[index] = arg.with_changes(value=self._expression(rest))
        edited = layout.with_arguments(call, kept, added)
        return layout.with_callee(self.tree, edited, self._expression(code[0])) if code[0] else edited

    def _line(self, originals: Sequence[cst.BaseSmallStatement], line: cst.SimpleStatementLine) -> list[Any]:
        edits = [self._edits_of(small) for small in originals]
        flat = [edit for each in edits for edit in each]
        if len(originals) == 1 or all(edit.kind == "comment" for edit in flat):
            return self._apply(line, flat)
        return [
            item
            for part, own in zip(layout.split(line), edits, strict=True)
            for item in self._apply(part, own)
        ]

    def _apply(self, statement: Any, edits: Sequence[NodeEdit]) -> list[Any]:
        """The statements and loose comment lines that take the statement's place."""
        if not edits:
            return [statement]
        self.done.update(edits)
        leading = list(statement.leading_lines)
        present = "\n".join(line.comment.value for line in (*self.tree.header, *leading) if line.comment)
        for edit in edits:
            if edit.kind == "comment" and "\n".join(edit.code) not in present:
                leading += [cst.EmptyLine(comment=cst.Comment(line)) for line in edit.code]
        if all(edit.kind == "comment" for edit in edits):
            return [statement.with_changes(leading_lines=leading)]
        middle = [statement.with_changes(leading_lines=())]
        for edit in edits:
            if edit.kind == "statement" and edit.code[1:] in (("if",), ("else",)):
                side = statement if edit.code[1] == "if" else statement.orelse
                if side is not statement and isinstance(side, cst.If):
                    middle = [side]
                else:
                    middle = layout.body_of(side) if side else []
            elif edit.kind == "statement":
                new = layout.body_of(statement) if edit.code[1:] else self._statements(edit)
                middle = layout.keep_comments(middle[0], new, kept_inside=bool(edit.code[1:]))
        before, after = (
            [item for edit in edits if edit.kind == kind for item in self._statements(edit)]
            for kind in ("before", "after")
        )
        return [*leading, *before, *middle, *after]

    def _statements(self, edit: NodeEdit) -> list[Any]:
        return layout.statements(self.tree, self._fill(edit.code[0]), edit.span[1])
