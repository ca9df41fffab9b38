"""A case, and the working jobs that cases are made from."""

from __future__ import annotations

import os
import textwrap
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from cfgx.base.files import Files, decode
from cfgx.base.findings import CfgxError
from cfgx.checks.registry import all_rules
from cfgx.checks.repository import SUFFIXES
from cfgx.translator.dialects import TARGETS
from cfgx.translator.read import SETUP_MODULE, read_job
from cfgx.translator.write import write_job

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
_LARGEST = 20_000
_MOST_BESIDE = 6


class Case(NamedTuple):
    entry: str
    texts: Mapping[str, str]
    dialect: str | None = None
    world_size: int | None = None
    given: Mapping[str, str] = {}
    keys: tuple[str, ...] = ()
    """The settings that this job is an example of."""

    def with_text(self, name: str, text: str) -> Case:
        return self._replace(texts={**self.texts, name: text})


def rule_examples() -> list[Case]:
    cases = []
    for rule in all_rules():
        example = rule.example
        for text in (example.bad, example.good):
            texts = {name: textwrap.dedent(t) for name, t in {example.name: text, **example.beside}.items()}
            cases.append(Case(example.name, texts, example.dialect, example.world_size, keys=rule.settings))
    return cases


def conversions(cases: list[Case]) -> list[Case]:
    """What cfgx itself writes for these jobs, which is complete, and so reaches every writer."""
    written = []
    for case in cases:
        with suppress(CfgxError):
            source = read_job(case.entry, Files(case.texts, disk=False))
            for target in TARGETS:
                texts = write_job(source, target).files
                entry = min(texts, key=lambda name: (not name.endswith(".sh"), name != SETUP_MODULE))
                written.append(Case(entry, texts))
    return written


def jobs_in(root: Path) -> list[Case]:
    """Each small file as a job, with the files beside it that it names."""
    cases = []
    for folder, folders, names in os.walk(root):
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__")))
        texts = {name: text for name in sorted(names) if (text := _text(Path(folder, name)))}
        for name, text in texts.items():
            beside = [other for other in texts if other in text][:_MOST_BESIDE]
            cases.append(Case(name, {each: texts[each] for each in (name, *beside)}))
    return cases


def _text(path: Path) -> str:
    if not path.name.endswith(SUFFIXES) or not path.is_file() or path.stat().st_size > _LARGEST:
        return ""
    try:
        return decode(path.read_bytes(), path.name).text
    except CfgxError:
        return ""
