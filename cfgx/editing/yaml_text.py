"""The mappings of a YAML file, as places in its text."""

from __future__ import annotations

from typing import Any

from cfgx.editing.blocks import BlockEntry, KeyedBlock
from cfgx.editing.spans import Span
from cfgx.syntax.yaml import parseable


def blocks(path: str, text: str) -> list[KeyedBlock]:
    """Every mapping, the outer ones first."""
    import yaml

    try:
        root = yaml.compose(parseable(text), yaml.SafeLoader)
    except (yaml.YAMLError, RecursionError):
        return []
    found: dict[int, KeyedBlock] = {}

    def visit(node: Any) -> KeyedBlock | None:
        if node is None or node.id != "mapping" or id(node) in found:
            return None
        block = KeyedBlock(
            path, "yaml", "braces" if node.flow_style else "indented", node.start_mark.index + 1, []
        )
        found[id(node)] = block
        for key, item in node.value:
            start, end = item.start_mark.index, _end(item)
            if start < key.end_mark.index:  # An alias, whose node is that of its anchor.
                start = text.find("*", key.end_mark.index)
                end = start + len(text[start:].split(maxsplit=1)[0])
            span = Span(path, start, end, "yaml")
            block.entries.append(BlockEntry(str(key.value), key.start_mark.index, span, visit(item)))
        return block

    visit(root)
    return list(found.values())


def _end(node: Any) -> int:
    """An indented collection's own mark lies past the comments that follow it."""
    while node.id != "scalar" and not node.flow_style and node.value:
        last = node.value[-1][1] if node.id == "mapping" else node.value[-1]
        if last.start_mark.index <= node.start_mark.index:
            break
        node = last
    return int(node.end_mark.index)
