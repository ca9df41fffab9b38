"""Parses the outline of a script with tree-sitter, and puts the scanned commands back into it."""

from __future__ import annotations

from bisect import bisect_right
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from cfgx.base.findings import CfgxError
from cfgx.base.values import Position
from cfgx.syntax.shell.limits import MAX_NESTING, ShellBudget
from cfgx.syntax.shell.nodes import (
    NOTHING,
    Case,
    Chain,
    CommandList,
    For,
    FunctionDefinition,
    If,
    Node,
    Parts,
    Redirect,
    Redirected,
    Test,
    While,
)
from cfgx.syntax.shell.text import Span

if TYPE_CHECKING:
    import tree_sitter

_CLOSERS = {"if": "fi", "case": "esac", "for": "done", "while": "done", "until": "done", "{": "}", "(": ")"}
_BELONGS_TO = {"then": "fi", "elif": "fi", "else": "fi", "do": "done", ";;": "esac"}
_EXPECTS_MORE = frozenset({"&&", "||", "|", "()", "in", "then", "else", "elif", "do", ";", "\n", *_CLOSERS})
_HINT = "Fix the script; `bash -n` checks it without running it."


class Header(NamedTuple):
    """The words of a `for`, a `case` or one of its arms, or the name of a function."""

    name: str
    words: list[Parts]
    position: Position
    span: Span | None = None


@cache
def _language() -> tree_sitter.Language:
    import tree_sitter
    import tree_sitter_bash

    return tree_sitter.Language(tree_sitter_bash.language())


def _syntax_tree(text: str) -> tree_sitter.Node:
    import tree_sitter  # not at the top, since a script of simple commands does without it

    return tree_sitter.Parser(_language()).parse(text.encode() + b"\n").root_node


class Outline:
    """A script with placeholders for its words, for tree-sitter. Its tables are keyed by offset in it."""

    def __init__(self, budget: ShellBudget) -> None:
        self.budget = budget
        self.tokens: list[str] = []
        self.starts: list[int] = []
        self.positions: list[Position] = []
        self.length = 0
        self.open: list[tuple[str, Position]] = []
        self.leaves: dict[int, Node] = {}
        self.headers: dict[int, Header] = {}
        self.redirects: dict[int, list[Redirect]] = {}
        self.negated: set[int] = set()
        self.arm_ends: dict[int, str] = {}
        self.coprocesses: set[int] = set()
        self.background: set[int] = set()

    @property
    def innermost(self) -> str:
        return self.open[-1][0] if self.open else ""

    def is_whole(self) -> bool:
        return not self.open and self.tokens[-1:] in ([], ["\n"], [";"])

    def add(self, *tokens: str) -> None:
        for token in tokens:
            self.tokens.append(token)
            self.starts.append(self.length)
            self.positions.append(self.budget.position)
            self.length += len(token) + 1

    def newline(self) -> None:
        if self.tokens and self.tokens[-1] not in _EXPECTS_MORE and self.tokens[-1] not in ("x)", ";;"):
            self.add(";")

    def token(self, token: str) -> None:
        if token == "&":
            self.background.add(self.length - 1)
        token = {"&": ";", "|&": "|"}.get(token, token)
        closer = _CLOSERS.get(self.innermost)
        if token == "!":
            self.negated ^= {self.length}
            return
        if token in _CLOSERS:
            if len(self.open) >= MAX_NESTING:
                raise self.budget.exceeded("this is nested", MAX_NESTING, "levels deep")
            self.open.append((token, self.budget.position))
        elif token == closer:
            self.open.pop()
            if token != ")":
                self.newline()
        elif token in _CLOSERS.values() or _BELONGS_TO.get(token, closer) != closer:
            raise CfgxError("shell-syntax", f"unexpected `{token}`", self.budget.position, _HINT)
        elif token in ("then", "do", "elif", "else"):
            self.newline()
        elif token in (";", "&&", "||", "|") and (not self.tokens or self.tokens[-1] in _EXPECTS_MORE):
            raise CfgxError(
                "shell-syntax", f"a command is missing before `{token}`", self.budget.position, _HINT
            )
        self.add(token)

    def leaf(self, node: Node) -> None:
        self.leaves[self.length] = node
        self.add("x")

    def redirect(self, redirects: list[Redirect]) -> None:
        if redirects:
            self.redirects[self.length - 1] = redirects

    def header(self, keyword: str, header: Header) -> None:
        self.headers[self.length] = header
        self.token(keyword)
        self.add(*(("x", "in") if keyword == "case" else ("x", "in", "x", ";")))

    def arm(self, header: Header) -> None:
        self.headers[self.length] = header
        self.add("x)")

    def end_arm(self, token: str) -> None:
        if self.tokens[-1:] == [";"]:
            self.tokens[-1] = " "
        self.token(";;")
        self.arm_ends[self.length - 1] = token

    def function(self, name: str) -> None:
        self.headers[self.length] = Header(name, [], self.budget.position)
        self.add("x", "()")

    def build(self) -> Node:
        if self.open:
            opener, position = self.open[-1]
            raise CfgxError("shell-syntax", f"this `{opener}` has no `{_CLOSERS[opener]}`", position, _HINT)
        if not (self.negated or self.redirects or self.coprocesses) and {"x", ";"}.issuperset(self.tokens):
            body = [
                CommandList("&", [leaf]) if start + len("x") in self.background else leaf
                for start, leaf in self.leaves.items()
            ]
            return CommandList(";", body)
        self.budget.spend(len(self.tokens) // 2)
        root = _syntax_tree(" ".join(self.tokens))
        if root.has_error:
            while not root.is_error and (faulty := [child for child in root.children if child.has_error]):
                root = faulty[0]
            raise self.malformed(root)
        return self.block(root.named_children)

    def malformed(self, node: tree_sitter.Node) -> CfgxError:
        position = self.positions[bisect_right(self.starts, node.start_byte) - 1]
        return CfgxError("shell-syntax", "this command is incomplete or out of place", position, _HINT)

    def block(self, nodes: list[tree_sitter.Node]) -> Node:
        body = [self.lower(node) for node in nodes]
        return body[0] if len(body) == 1 else CommandList(";", body)

    def lower(self, node: tree_sitter.Node) -> Node:
        if node.end_byte in self.background:
            self.background.remove(node.end_byte)
            return CommandList("&", [self.lower(node)])
        if node.type == "list":
            return self.chain(node)
        if node.start_byte in self.negated:
            self.negated.remove(node.start_byte)
            return CommandList("!", [self.lower(node)])
        if node.type == "pipeline":
            return CommandList("|", [self.lower(child) for child in node.named_children])
        lowered = self.command(node)
        if node.start_byte in self.coprocesses:
            lowered = CommandList("&", [lowered])
        redirects = self.redirects.pop(node.end_byte, None)
        return Redirected(lowered, redirects) if redirects else lowered

    def chain(self, node: tree_sitter.Node) -> Chain:
        items, pending = [], [node]
        while pending:
            node = pending.pop()
            if node.type == "list":
                pending.extend(reversed(node.children))
            else:
                items.append(node)
        rest = zip(items[1::2], items[2::2], strict=True)
        return Chain(self.lower(items[0]), [(operator.type, self.lower(item)) for operator, item in rest])

    def command(self, node: tree_sitter.Node) -> Node:
        kind, children = node.type, node.named_children
        if kind == "command" and len(children) == 1 and node.start_byte in self.leaves:
            return self.leaves[node.start_byte]
        if kind in ("compound_statement", "do_group"):
            return self.block(children)
        if kind == "subshell":
            return CommandList("(", [self.block(children)])
        if kind == "if_statement":
            return self.branches(node)
        if kind == "while_statement":
            test = self.block(children[:-1])
            position = self.positions[bisect_right(self.starts, node.start_byte) - 1]
            test = CommandList("!", [test]) if node.children[0].type == "until" else test
            return While(test, self.block(children[-1].named_children), None, position)
        header = self.headers.get(node.start_byte)
        if header and kind == "function_definition":
            return FunctionDefinition(header.name, self.lower(children[-1]))
        if header and kind == "case_statement":
            items = [
                (self.headers[arm.start_byte], arm) for arm in children[1:] if arm.start_byte in self.headers
            ]
            arms = [
                (patterns.words, self.block(arm.named_children[1:]), self.arm_ends.get(arm.end_byte, ";;"))
                for patterns, arm in items
            ]
            spans = [header.span, *(patterns.span for patterns, _ in items)]
            return Case(header.words[0], arms, header.position, spans)
        if header and kind == "for_statement":
            body = self.block(children[-1].named_children)
            if header.name:
                return For(header.name, header.words, body, header.position, header.span)
            first, test, step = (
                Test([word], True, header.position) if word else NOTHING for word in header.words
            )
            return CommandList(";", [first, While(test, body, step, header.position)])
        raise self.malformed(node)

    def branches(self, node: tree_sitter.Node) -> If:
        clauses = [child for child in node.named_children if child.type.endswith("_clause")]
        arms, otherwise = [], None
        for clause in (node, *clauses):
            children = [
                c for c in clause.children if c.type == "then" or (c.is_named and "_clause" not in c.type)
            ]
            if clause.type == "else_clause":
                otherwise = self.block(children)
            else:
                then = [child.type for child in children].index("then")
                arms.append((self.block(children[:then]), self.block(children[then + 1 :])))
        return If(arms, otherwise)
