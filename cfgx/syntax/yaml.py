"""YAML with positions. Only plain data is built, whatever tags the text carries."""

from __future__ import annotations

import re
from typing import Any, TypeVar

from cfgx.base.files import Source, masked, unmasked
from cfgx.base.findings import CfgxError
from cfgx.base.patterns import lazy_pattern
from cfgx.base.values import Position, Table

MAX_DEPTH = 64
MAX_VALUES = 50_000
_LETTERS_OF_A_VALUE = 64

# YAML 1.1 wants a dot and a signed exponent, but whoever writes 1e-4 means a number.
_FLOAT = lazy_pattern(r"[-+]?(?:\d[\d_]*\.?\d*|\.\d+)[eE][-+]?\d+")
_TYPED = tuple(f"tag:yaml.org,2002:{name}" for name in ("null", "bool", "int", "float"))
_MERGE = "tag:yaml.org,2002:merge"


class Scalar(str):
    """A value's text as it was written, with its place. A block starts on the line after its `|` or `>`."""

    line: int
    last_line: int
    column: int
    is_block: bool


Item = TypeVar("Item")


def loads(source: Source) -> Table:
    """Read a mapping; an empty file is an empty one."""
    value = load_value(source)
    if value is None:
        return Table(Position(source.path))
    if not isinstance(value, Table):
        raise CfgxError(
            "yaml-syntax", "the file is not a mapping", Position(source.path, 1), "Write `key: value` lines."
        )
    return value


def load_value(source: Source) -> Any:
    return next(iter(_load(source, _YamlBuilder, several=False)), None)


def load_documents(source: Source) -> list[Any]:
    """Every document of the file, with a Scalar for each value that is not null."""
    return _load(source, _ScalarBuilder, several=True)


def table_at(table: Table, *keys: str) -> Table:
    """The mapping that these keys lead to; an empty one if there is none."""
    for key in keys:
        value = table.get(key)
        table = value if isinstance(value, Table) else Table()
    return table


def text_at(table: Table, *keys: str) -> Scalar | None:
    value = table_at(table, *keys[:-1]).get(keys[-1])
    return value if isinstance(value, Scalar) else None


def items_at(table: Table, key: str, kind: type[Item]) -> list[Item]:
    value = table.get(key)
    return [item for item in value if isinstance(item, kind)] if isinstance(value, list) else []


def _load(source: Source, kind: type[_YamlBuilder], *, several: bool) -> list[Any]:
    import yaml

    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    text = parseable(source.text)
    try:
        # The composer recurses, in C too, so measure the depth on the flat events first.
        depth = 0
        for count, event in enumerate(yaml.parse(text, loader)):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            start = event.start_mark
            _check_limits(depth, count, Position(source.path, start.line + 1 if start else 0))
        roots = list(yaml.compose_all(text, loader)) if several else [yaml.compose(text, loader)]
    except (yaml.YAMLError, UnicodeError) as error:
        mark = getattr(error, "problem_mark", None)
        cause = getattr(error, "problem", None) or str(error).partition("\n")[0]
        raise CfgxError(
            "yaml-syntax",
            f"this is not valid YAML: {cause}",
            Position(source.path, mark.line + 1 if mark else 0),
            "Check the quotes and the indentation (spaces, not tabs), here and on the line above.",
        ) from None
    builder = kind(source.path, yaml.constructor.SafeConstructor())
    return [builder.build(root, 0) for root in roots if root is not None]


def parseable(text: str) -> str:
    """The text as PyYAML takes it, at the same offsets. A GBK comment can pass for control characters."""
    plain = masked(text)
    return text if plain == text else re.sub("[\x80-\x9f\u2028\u2029\ufffe\uffff]", "\ufffd", plain)


def _check_limits(depth: int, count: int, position: Position) -> None:
    if depth > MAX_DEPTH:
        raise CfgxError(
            "yaml-limit", f"values are nested more than {MAX_DEPTH} deep", position, "Flatten them."
        )
    if count > MAX_VALUES:
        message = f"the file holds more than {MAX_VALUES:,} values, aliases expanded"
        raise CfgxError("yaml-limit", message, position, "Give the job's config alone.")


class _YamlBuilder:
    """Makes values of the nodes that PyYAML composes, and counts them against the limits."""

    def __init__(self, path: str, constructor: Any) -> None:
        self.path, self.constructor, self.count = path, constructor, 0

    def position(self, node: Any) -> Position:
        return Position(self.path, node.start_mark.line + 1)

    def build(self, node: Any, depth: int) -> Any:
        self.count += 1 + (len(node.value) // _LETTERS_OF_A_VALUE if node.id == "scalar" else 0)
        _check_limits(depth, self.count, self.position(node))
        if node.id == "scalar":
            return self.scalar(node)
        if node.id == "sequence":
            return [self.build(item, depth + 1) for item in node.value]
        table = Table(self.position(node))
        for key, item in sorted(node.value, key=lambda pair: pair[0].tag != _MERGE):
            value = self.build(item, depth + 1)
            merged = []
            if key.tag == _MERGE:
                merged = value if isinstance(value, list) else [value]
            if key.id != "scalar" or not all(isinstance(other, Table) for other in merged):
                raise CfgxError(
                    "yaml-syntax",
                    "a key must be a word or a number, and `<<` must name mappings",
                    self.position(key),
                    "Quote a value that starts with `{` or `[`.",
                )
            for other in reversed(merged):
                table.update(other)
                table.positions.update(other.positions)
            if key.tag != _MERGE:
                table.put(self.scalar(key), value, self.position(key))
        return table

    def scalar(self, node: Any) -> Any:
        try:
            if node.tag in _TYPED and len(node.value) < 400:
                return self.constructor.construct_object(node)
            if not node.style and len(node.value) < 400 and _FLOAT.fullmatch(node.value):
                return float(node.value.replace("_", ""))
        except (ValueError, LookupError):
            message = f"`{node.value[:40]}` is not a valid {node.tag.rpartition(':')[2]}"
            raise CfgxError("yaml-syntax", message, self.position(node), "Quote it if it is text.") from None
        return unmasked(node.value)


class _ScalarBuilder(_YamlBuilder):
    def scalar(self, node: Any) -> Scalar | None:
        if node.tag == _TYPED[0]:
            return None
        text = Scalar(unmasked(node.value))
        text.is_block = node.style in ("|", ">")
        text.line, text.column = node.start_mark.line + 1 + text.is_block, node.start_mark.column
        text.last_line = max(node.end_mark.line + bool(node.end_mark.column), node.start_mark.line + 1)
        text.line = min(text.line, text.last_line)
        return text
