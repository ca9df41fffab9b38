"""A table's keys: an index, and a page for each topic. And the Plan's keys."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import get_args

from cfgx.reference import places
from cfgx.reference.counterparts import Counterpart, is_indirect, meaning
from cfgx.reference.dialects import reference_of
from cfgx.reference.entries import key_entry, named, plan_entry
from cfgx.reference.markdown import Page
from cfgx.schemas import releases
from cfgx.schemas.keys import Key, Topic, schema
from cfgx.schemas.plan import KEYS

_TOPICS = {
    "parallel": "Parallelism",
    "length": "Length of the run",
    "moe": "Mixture of experts",
    "checkpoint": "Saving and loading",
    "eval": "Evaluation",
    "kernel": "Kernels",
}
_CLASSES_NOTE = (
    "The arguments of the classes of torch, DeepSpeed and Transformers that a training script may build."
)
_MOST_SAMPLES = 3


def topic_title(topic: str) -> str:
    return _TOPICS.get(topic, topic.capitalize())


def by_topic(keys: Iterable[Key]) -> dict[str, list[Key]]:
    topics: dict[str, list[Key]] = {topic: [] for topic in get_args(Topic)}
    for key in sorted(keys, key=_prominence):
        topics[key.topic].append(key)
    return {topic: found for topic, found in topics.items() if found}


def _prominence(key: Key) -> tuple[bool, ...]:
    """What the Plan is read from comes first, and what is fading last. A class keeps its arguments."""
    if key.schema == places.CLASSES or reference_of(key.schema).keeps_table_order:
        return ()
    is_fading = (
        key.until is not None or bool(key.replaced_by) or bool({"deprecated", "ignored"} & {*key.marks})
    )
    return (is_fading, not meaning(key), is_indirect(key), "entry-point" in key.marks)


def table_pages(table: str) -> Iterator[Page]:
    topics = by_topic(schema(table))
    index = Page(places.table_page(table), places.title(table))
    current = sum(key.until is None for key in schema(table))
    if current < len(schema(table)):
        index.add(f"{len(schema(table)):,} keys, of which {releases.latest(table)} has {current:,}.")
    index.add(_CLASSES_NOTE if table == places.CLASSES else reference_of(table).keys_note)
    index.table(
        ["Topic", "Keys", "Such as"],
        (
            [
                index.link(topic_title(topic), places.topic_page(table, topic)),
                str(len(keys)),
                _samples(index, keys),
            ]
            for topic, keys in topics.items()
        ),
    )
    yield index
    yield from (_topic_page(table, topic, keys) for topic, keys in topics.items())


def _samples(page: Page, keys: list[Key]) -> str:
    best = sorted(keys, key=lambda key: (key.until is not None, not meaning(key)))
    return ", ".join(named(Counterpart(key.name, key), page.link) for key in best[:_MOST_SAMPLES])


def _topic_page(table: str, topic: str, keys: list[Key]) -> Page:
    page = Page(places.topic_page(table, topic), f"{places.title(table)}: {topic_title(topic).lower()}")
    ways = (("All topics", places.table_page(table)), ("How to read an entry", "index.md#reading-an-entry"))
    page.add(" · ".join(page.link(*way) for way in ways))
    groups = (
        (
            f"In {releases.latest(table)}" if table != places.CLASSES else "Classes",
            [k for k in keys if k.until is None],
        ),
        ("Only in earlier releases, or in a fork", [key for key in keys if key.until is not None]),
    )
    for heading, members in groups:
        if members:
            page.add(f"## {heading}")
        for key in members:
            page.entry(key_entry(key, page.link), 3)
    return page


def plan_page() -> Page:
    page = Page(places.PLAN_PAGE, "The Plan's keys")
    page.add(
        "Every dialect is read into these keys. `cfgx show` prints them, and `--set KEY=VALUE` gives one. "
        "A schedule's clock is the number of finished optimizer steps."
    )
    for section, names in groupby(KEYS, key=lambda name: name.partition(".")[0]):
        page.add(f"## {section.capitalize()}")
        for name in names:
            page.entry(plan_entry(name, page.link), 3)
    return page
