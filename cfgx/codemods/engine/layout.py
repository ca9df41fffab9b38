"""Gives new code the layout of the file that it goes into, and keeps the comments of old code."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import libcst as cst
import libcst.matchers as m

from cfgx.codemods.engine.edits import WIDTH

_TIGHT = cst.AssignEqual(cst.SimpleWhitespace(""), cst.SimpleWhitespace(""))
_SPACED = cst.Comma(whitespace_after=cst.SimpleWhitespace(" "))
_BRACKETED = (cst.Call, cst.List, cst.Dict, cst.ListComp, cst.DictComp, cst.Tuple, cst.GeneratorExp)
_LINE_PRAGMA = re.compile(
    r"#\s*(?:noqa\b(?::\s*[A-Z]+\d+(?:[,\s]+[A-Z]+\d+)*)?|pragma:?\s*no\s*(?:cover|branch)"
    r"|(?:type|pyright|ty):\s*ignore\b(?: ?\[[^]]*\])?|pylint:\s*disable=[\w-]+(?:,\s*[\w-]+)*"
    r"|(?:isort|fmt):\s*skip\b)",
    re.IGNORECASE,
)


def loose_code(tree: cst.Module, node: cst.BaseExpression) -> str:
    """The expression's text, fit to stand outside the brackets that it was in."""
    text = tree.code_for_node(node).replace("\r\n", "\n")
    if node.lpar and "\n" not in text and not isinstance(node, cst.Tuple | cst.GeneratorExp | cst.NamedExpr):
        return tree.code_for_node(node.with_changes(lpar=(), rpar=()))
    if not node.lpar and (isinstance(node, cst.Tuple) or ("\n" in text and not isinstance(node, _BRACKETED))):
        return f"({text})"
    return text


def statements(tree: cst.Module, code: str, column: int) -> list[Any]:
    """New code, written with four spaces, as nodes that take the file's indentation and line ends."""
    if not code.strip():
        return []
    parsed = cst.parse_module(code if code.endswith("\n") else code + "\n")
    body = [_wrapped(tree, statement, column) for statement in parsed.body]
    return [*parsed.header, *body, *parsed.footer]


def _wrapped(tree: cst.Module, statement: Any, column: int) -> Any:
    """One argument a line, where a statement that ends in a call is too long."""
    small = statement.body[0] if isinstance(statement, cst.SimpleStatementLine) else None
    if not isinstance(small, cst.Assign | cst.Expr | cst.Return) or not isinstance(small.value, cst.Call):
        return statement
    text = tree.code_for_node(small)
    if "\n" in text or column + len(text) <= WIDTH or not small.value.args:
        return statement
    inner, outer = (
        cst.ParenthesizedWhitespace(indent=True, last_line=cst.SimpleWhitespace(space))
        for space in (tree.default_indent, "")
    )
    args = [arg.with_changes(comma=cst.Comma(whitespace_after=inner)) for arg in small.value.args]
    if len(args) == 1 and isinstance(args[0].value, cst.GeneratorExp):
        return statement
    args[-1] = args[-1].with_changes(comma=cst.Comma(whitespace_after=outer))
    call = small.value.with_changes(args=args, whitespace_before_args=inner)
    return statement.with_changes(body=[small.with_changes(value=call)])


def settle(items: Sequence[Any]) -> tuple[list[Any], list[cst.EmptyLine]]:
    """Hang each loose blank or comment line on the statement after it. The rest is the block's footer."""
    body: list[Any] = []
    loose: list[cst.EmptyLine] = []
    for item in items:
        if isinstance(item, cst.EmptyLine):
            loose.append(item)
        else:
            body.append(item.with_changes(leading_lines=[*loose, *item.leading_lines]) if loose else item)
            loose = []
    return body, loose if any(line.comment for line in loose) else []


def split(line: cst.SimpleStatementLine) -> list[cst.SimpleStatementLine]:
    """`a; b` as a line each."""
    lines = [
        cst.SimpleStatementLine([s.with_changes(semicolon=cst.MaybeSentinel.DEFAULT)]) for s in line.body
    ]
    lines[0] = lines[0].with_changes(leading_lines=line.leading_lines)
    lines[-1] = lines[-1].with_changes(trailing_whitespace=line.trailing_whitespace)
    return lines


def body_of(statement: cst.If | cst.With) -> list[Any]:
    block = statement.body
    if isinstance(block, cst.SimpleStatementSuite):
        return [cst.SimpleStatementLine(block.body, trailing_whitespace=block.trailing_whitespace)]
    return [*block.body, *getattr(block, "footer", ())]


def comments_in(node: cst.CSTNode) -> list[str]:
    return [each.value for each in m.findall(node, m.Comment()) if isinstance(each, cst.Comment)]


def keep_comments(old: Any, new: list[Any], *, kept_inside: bool = False) -> list[Any]:
    """`new`, with the comments of `old` that it lacks: one at the end of a line stays there if it can."""
    present = {comment for item in new for comment in comments_in(item)}
    lost = [comment for comment in comments_in(old) if comment not in present]
    ending = getattr(old, "trailing_whitespace", None)
    if (
        ending
        and ending.comment
        and len(new) == 1
        and isinstance(new[0], cst.SimpleStatementLine)
        and not kept_inside
    ):
        new = [new[0].with_changes(trailing_whitespace=ending)]
        lost = [comment for comment in lost if comment != ending.comment.value]
    at_ends = {comment for end in m.findall(old, m.TrailingWhitespace()) for comment in comments_in(end)}
    alone = (_without_pragmas(comment) if comment in at_ends else comment for comment in lost)
    return [*(cst.EmptyLine(comment=cst.Comment(comment)) for comment in alone if comment), *new]


def _without_pragmas(comment: str) -> str:
    """A pragma goes with its line: alone, it would mean nothing or cover more. Words beside it stay."""
    rest, found = _LINE_PRAGMA.subn("", comment)
    if not found:
        return comment
    words = rest.lstrip("#-:,; \t").rstrip()
    return words and f"# {words}"


def keyword(arg: cst.Arg, name: str) -> cst.Arg:
    return arg.with_changes(keyword=cst.Name(name), equal=arg.equal if arg.keyword else _TIGHT)


def with_arguments(call: cst.Call, kept: Sequence[cst.Arg | None], added: Sequence[cst.Arg]) -> cst.Call:
    """The call with those arguments, separated as its own were."""
    args = [arg for arg in kept if arg is not None]
    if not call.args or (len(args) == len(kept) and not added):
        return call.with_changes(args=[*args, *added])
    if not args and not added:
        return call.with_changes(args=(), whitespace_before_args=cst.SimpleWhitespace(""))
    last = call.args[-1]
    gap: Any = call.args[-2].comma.whitespace_after if len(kept) > 1 else call.whitespace_before_args  # type: ignore[union-attr]
    between = _SPACED
    if isinstance(gap, cst.ParenthesizedWhitespace):
        between = cst.Comma(
            whitespace_after=gap.with_changes(first_line=cst.TrailingWhitespace(), empty_lines=())
        )
    ending = {"comma": last.comma, "whitespace_after_arg": last.whitespace_after_arg}
    if kept[-1] is not None and added:
        closing = (
            last.comma.whitespace_after if isinstance(last.comma, cst.Comma) else last.whitespace_after_arg
        )
        own = between
        if isinstance(closing, cst.ParenthesizedWhitespace) and between is not _SPACED:
            # A comment stays behind the argument that it speaks of.
            own = cst.Comma(
                whitespace_after=between.whitespace_after.with_changes(first_line=closing.first_line)
            )
            bare = closing.with_changes(first_line=cst.TrailingWhitespace())
            has_comma = isinstance(last.comma, cst.Comma)
            ending |= (
                {"comma": cst.Comma(whitespace_after=bare)} if has_comma else {"whitespace_after_arg": bare}
            )
        value = args[-1].value
        if isinstance(value, cst.GeneratorExp) and not value.lpar:
            value = value.with_changes(lpar=[cst.LeftParen()], rpar=[cst.RightParen()])
        args[-1] = args[-1].with_changes(
            value=value, comma=own, whitespace_after_arg=cst.SimpleWhitespace("")
        )
    args += [arg.with_changes(comma=between) for arg in added]
    if added or not comments_in(args[-1]):
        args[-1] = args[-1].with_changes(**ending)
    return call.with_changes(args=args)


def with_callee(tree: cst.Module, call: cst.Call, callee: cst.BaseExpression) -> cst.Call:
    """Arguments that were lined up under the first stay so."""
    shift = len(tree.code_for_node(callee)) - len(tree.code_for_node(call.func))
    args = list(call.args)
    for index, arg in enumerate(
        args[:-1] if isinstance(call.whitespace_before_args, cst.SimpleWhitespace) else ()
    ):
        gap = arg.comma.whitespace_after if isinstance(arg.comma, cst.Comma) else None
        if isinstance(gap, cst.ParenthesizedWhitespace) and len(gap.last_line.value) > max(8, -shift):
            moved = gap.with_changes(last_line=cst.SimpleWhitespace(" " * (len(gap.last_line.value) + shift)))
            args[index] = arg.with_changes(comma=cst.Comma(whitespace_after=moved))
    return call.with_changes(func=callee, args=args)
