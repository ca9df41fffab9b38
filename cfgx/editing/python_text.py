"""The dicts, calls and definitions of a Python file, as places in its text."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterator

from cfgx.base.files import characters_before
from cfgx.editing.blocks import BlockEntry, KeyedBlock
from cfgx.editing.spans import Span, bare_name, line_offsets
from cfgx.syntax.python_parser import parse_python_or_empty


class PythonText:
    """Finds where a Python file writes its values."""

    def __init__(self, path: str, text: str) -> None:
        self.path, self.text = path, text
        self._lines = line_offsets(text)
        self.tree = parse_python_or_empty(text)
        self._nodes = list(ast.walk(self.tree))
        self.definitions: dict[str, list[Span]] = defaultdict(list)
        """What is given to each name, whatever its scope."""
        self.options: dict[str, list[str]] = defaultdict(list)
        """The flags of each argparse destination."""
        self._parameters = {
            node.name: [arg.arg for arg in node.args.args if arg.arg != "self"]
            for node in self._nodes
            if isinstance(node, ast.FunctionDef)
        }
        for node in self._nodes:
            for name, value in self._defined(node):
                self.definitions[name].append(self.span(value))

    def span(self, node: ast.expr | ast.keyword) -> Span:
        start = self._offset(node.lineno, node.col_offset)
        return Span(self.path, start, self._offset(node.end_lineno or 1, node.end_col_offset or 0), "python")

    def blocks(self) -> list[KeyedBlock]:
        inner: dict[ast.AST, KeyedBlock] = {}
        stores = []
        for node in reversed(self._nodes):
            if isinstance(node, ast.Dict | ast.Call):
                inner[node] = self._block(node, inner)
        for node in self._nodes:
            if isinstance(node, ast.Assign | ast.AnnAssign) and node.value is not None:
                target = node.targets[0] if isinstance(node, ast.Assign) else node.target
                start, value = self.span(target).start, self.span(node.value)
                stores.append((node, BlockEntry(_name(target), start, value, inner.get(node.value))))
        top = set(self.tree.body)
        module = KeyedBlock(
            self.path, "python", "module", 0, [entry for node, entry in stores if node in top]
        )
        others = [module._replace(entries=[entry], label="=") for node, entry in stores if node not in top]
        return [module, *reversed(inner.values()), *others]

    def around(self, line: int) -> list[Span]:
        """The expressions on a line, and then the tests and loop bounds that stand above it."""
        found: list[Span] = []
        for node in reversed(self._nodes):
            if isinstance(node, ast.stmt) and node.lineno <= line <= (node.end_lineno or 0):
                parts = (getattr(node, field, None) for field in ("value", "test", "iter"))
                found += [self.span(part) for part in parts if isinstance(part, ast.expr)]
                for part in getattr(node, "body", ()):
                    if (
                        isinstance(part, ast.If)
                        and part.lineno < line
                        and isinstance(part.body[-1], ast.Continue)
                    ):
                        found.append(self.span(part.test))
                    elif isinstance(part, ast.For) and part.lineno < line:
                        found.append(self.span(part.iter))
        return found

    def constants_in_loop(self, line: int, value: object) -> list[Span]:
        """The divisors and bounds that spell `value` out, in the loops that a line stands in."""
        loops = (
            n
            for n in self._nodes
            if isinstance(n, ast.For | ast.While) and n.lineno <= line <= (n.end_lineno or 0)
        )
        found: list[ast.expr] = []
        for node in ast.walk(next(loops, ast.Pass())):
            if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Div | ast.Mod):
                found.append(node.right)
            elif isinstance(node, ast.Call) and _name(node.func) == "range":
                found += node.args
        return [self.span(node) for node in found if isinstance(node, ast.Constant) and node.value == value]

    def _offset(self, line: int, column: int) -> int:
        start = self._lines[line - 1]
        return start + characters_before(self.text[start : start + column], column)

    def _block(self, node: ast.Dict | ast.Call, inner: dict[ast.AST, KeyedBlock]) -> KeyedBlock:
        if isinstance(node, ast.Dict):
            entries = [
                BlockEntry(_name(key), self.span(key or item).start, self.span(item), inner.get(item))
                for key, item in zip(node.keys, node.values, strict=True)
            ]
            return KeyedBlock(self.path, "python", "braces", self.span(node).start + 1, entries)
        entries = [BlockEntry("", self.span(arg).start, self.span(arg)) for arg in node.args]
        entries += [
            BlockEntry(word.arg or "", self.span(word).start, self.span(word.value), inner.get(word.value))
            for word in node.keywords
        ]
        inside = self.text.find("(", self.span(node.func).end) + 1
        return KeyedBlock(self.path, "python", "call", inside, entries, _name(node.func))

    def _defined(self, node: ast.AST) -> Iterator[tuple[str, ast.expr]]:
        if isinstance(node, ast.Assign):
            for target in node.targets:
                if isinstance(target, ast.Tuple) and isinstance(node.value, ast.Tuple):
                    yield from zip(map(_name, target.elts), node.value.elts, strict=False)
                else:
                    yield _name(target), node.value
        elif isinstance(node, ast.AnnAssign | ast.AugAssign) and node.value is not None:
            yield _name(node.target), node.value
        elif isinstance(node, ast.Dict):
            yield from zip(map(_name, node.keys), node.values, strict=True)
        elif isinstance(node, ast.FunctionDef):
            spec = node.args
            pairs = [
                *zip(spec.args[::-1], spec.defaults[::-1], strict=False),
                *zip(spec.kwonlyargs, spec.kw_defaults, strict=True),
            ]
            yield from ((arg.arg, default) for arg, default in pairs if default is not None)
            yield from ((node.name, s.value) for s in node.body if isinstance(s, ast.Return) and s.value)
        elif isinstance(node, ast.Call) and _name(node.func) == "add_argument":
            yield from self._option(node)
        elif isinstance(node, ast.Call):
            yield from ((word.arg, word.value) for word in node.keywords if word.arg)
            yield from zip(self._parameters.get(_name(node.func), ()), node.args, strict=False)

    def _option(self, call: ast.Call) -> Iterator[tuple[str, ast.expr]]:
        flags = sorted(map(_name, call.args), key=lambda flag: not flag.startswith("--"))
        keywords = {word.arg: word.value for word in call.keywords}
        dest = _name(keywords.get("dest")) or bare_name("".join(flags[:1]))
        self.options[dest] += [flag for flag in flags if flag.startswith("-")]
        if "default" in keywords:
            yield dest, keywords["default"]


def _name(node: ast.AST | None) -> str:
    """The last name in `a`, `a.b`, `a["b"]` or `"b"`."""
    if isinstance(node, ast.Subscript):
        node = node.slice
    if isinstance(node, ast.Constant):
        return node.value if isinstance(node.value, str) else ""
    if isinstance(node, ast.Name):
        return node.id
    return node.attr if isinstance(node, ast.Attribute) else ""
