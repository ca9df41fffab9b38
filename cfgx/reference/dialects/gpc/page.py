"""gpc.config on one page: the answers that a port needs, then every key, by who reads it."""

from __future__ import annotations

import re
from pathlib import Path

from cfgx.reference import places
from cfgx.reference.counterparts import Counterpart
from cfgx.reference.dialects.gpc.probes import job
from cfgx.reference.entries import key_entry, named
from cfgx.reference.markdown import Page, template
from cfgx.reference.pages.keys import by_topic, topic_title
from cfgx.reference.probes import WORLD
from cfgx.schemas.keys import Key, schema

_TABLE = "colossalai-gpc"
_KINDS = {
    "library": "Read by the library",
    "convention": "Conventions of train scripts",
    "ignored": "Never read",
}
_BATCHES = (
    "BATCH_SIZE = 8",
    "BATCH_SIZE = 8; gradient_accumulation = 4",
    "BATCH_SIZE = 8; NUM_MICRO_BATCHES = 4",
    "BATCH_SIZE = 8; NUM_MICRO_BATCHES = 4; parallel = dict(pipeline=2)",
    "BATCH_SIZE = 8; parallel = dict(tensor=dict(size=2, mode='1d'))",
)


def page() -> Page:
    page = Page(places.table_page(_TABLE), places.title(_TABLE))
    kinds = {mark: [key for key in schema(_TABLE) if _kind(key) == mark] for mark in _KINDS}
    introduction, answers = template(Path(__file__).with_suffix(".md"))
    introduction = introduction.format(
        never_read=", ".join(f"`{key.name}`" for key in kinds["ignored"]),
        pipeline_rule=page.link("the two do not combine", places.rule_page("pipeline-with-accumulation")),
        world=WORLD,
    )
    page.add(_linked(page, introduction))
    page.table(
        ["Config", "Data-parallel size", "Micro batch", "Passes for each step", "Global batch"],
        map(_batch, _BATCHES),
    )
    page.add(_linked(page, answers))
    for mark, keys in kinds.items():
        topics = by_topic(keys)
        page.add(f"## {_KINDS[mark]}")
        page.table(
            ["Topic", "Keys"],
            (
                [topic_title(topic), _linked(page, ", ".join(f"`{k.name}`" for k in found))]
                for topic, found in topics.items()
            ),
        )
        for topic, found in topics.items():
            page.add(f"### {topic_title(topic)}")
            for key in found:
                page.entry(key_entry(key, page.link), 4)
    return page


def _kind(key: Key) -> str:
    return next((mark for mark in reversed(_KINDS) if mark in key.marks), "library")


def _batch(config: str) -> list[str]:
    plan = job(config.replace("; ", "\n")).read().plan
    numbers = (plan.parallel.data, plan.batch.micro, plan.batch.accumulation, plan.batch.global_)
    return [", ".join(f"`{line}`" for line in config.split("; ")), *map(str, numbers)]


def _linked(page: Page, text: str) -> str:
    def link(match: re.Match[str]) -> str:
        key = schema(_TABLE).get(match[1])
        return named(Counterpart(key.name, key), page.link) if key else match[0]

    return re.sub(r"`([^`]+)`", link, text.strip())
