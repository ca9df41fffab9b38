"""Where each thing stands in the reference. Paths are relative to its root."""

from __future__ import annotations

from cfgx.reference.dialects import reference_of
from cfgx.schemas.keys import NAMES, Key
from cfgx.translator.dialects import DIALECTS

TABLES = (*(name for name in DIALECTS if name in NAMES), *(name for name in NAMES if name not in DIALECTS))
CLASSES = "torch"
"""The table of the optimizers and schedulers that a train script of any dialect may build."""
RULES_PAGE = "rules/index.md"
PLAN_PAGE = "plan.md"
FRONT_ENDS_PAGE = "front-ends.md"


def title(table: str) -> str:
    if table == CLASSES:
        return "Optimizer and scheduler classes"
    return reference_of(table).title or DIALECTS[table].title


def table_page(table: str) -> str:
    return f"{table}.md" if reference_of(table).single_page else f"{table}/index.md"


def topic_page(table: str, topic: str) -> str:
    return table_page(table) if reference_of(table).single_page else f"{table}/{topic}.md"


def anchor(name: str) -> str:
    """Sites and repository viewers derive different anchors from a heading, so each key names its own."""
    return f"key-{name.lstrip('-')}"


def key_place(key: Key) -> str:
    return f"{topic_page(key.schema, key.topic)}#{anchor(key.name)}"


def plan_place(name: str) -> str:
    return f"{PLAN_PAGE}#{anchor(name)}"


def rule_page(code: str) -> str:
    return f"rules/{code}.md"


def codemod_page(direction: str) -> str:
    return f"codemods/{direction.replace('->', '-to-')}.md"
