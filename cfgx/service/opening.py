"""Finds the job among files that were pasted or dropped, and so have lost their names or their folders."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from cfgx.api.reading import as_text, with_dataset_size, with_findings
from cfgx.base.files import Files
from cfgx.base.findings import CfgxError
from cfgx.job.job import Job
from cfgx.schemas.plan import is_plan_key
from cfgx.schemas.plan_keys import DATASET_SIZE_INPUT, WORLD_SIZE_INPUT
from cfgx.service.models import OpenRequest
from cfgx.translator.dialects import DIALECTS
from cfgx.translator.read import SETUP_MODULE, find_refusal, read_job
from cfgx.translator.reading import Reading

_PARAMETERS_INPUT = "--parameters"
# A launch script leads to the code, and the code to its config.
_TIERS = {"shell": 1, "flags": 1, "python": 2, "json": 3, "yaml": 3}
_SURE = 80


class _WatchedFiles(Files):
    """Remembers the paths that were looked for and not found, in the order in which the job tries them."""

    def __init__(self, texts: Mapping[str, str], placed: Mapping[str, str]) -> None:
        super().__init__({placed.get(name, name): text for name, text in texts.items()}, disk=False)
        self.missed: list[str] = []

    def is_file(self, path: str) -> bool:
        if not (found := super().is_file(path)):
            self.missed.append(os.path.normpath(path))
        return found


def open_job(request: OpenRequest) -> dict[str, Any]:
    texts = request.files
    model = request.model or _model_config(texts)
    others = [name for name in texts if name != model] or list(texts)
    entries = [request.path] if request.path else others if len(others) == 1 else _entries(texts, others)
    if len(entries) != 1:
        return {"path": None, "entries": entries, "findings": []}
    (path,) = entries
    model = None if model == path else model
    placed: dict[str, str] = {}
    answers: dict[str, Any] = {}

    def read(files: Files) -> Reading:
        given = {**(with_dataset_size(request.values, request.dataset_size) or {}), **answers}
        given.pop(_PARAMETERS_INPUT, None)
        ranks = _ranks(given.pop(WORLD_SIZE_INPUT)) if WORLD_SIZE_INPUT in given else request.world_size
        return read_job(
            path, files, dialect=request.dialect, world_size=ranks, given=as_text(given), model=model
        )

    # Answers that name a file or set a variable come first, since they may give the job the other facts.
    while True:
        placed = _place(texts, placed, read)
        reading = read(_WatchedFiles(texts, placed))
        wanted = [name for name in request.answers if name not in answers and _lacks(reading, name)]
        if not wanted:
            break
        first = [name for name in wanted if not is_plan_key(name) and not name.startswith("--")] or wanted
        answers |= {name: request.answers[name] for name in first}
    used = reading.job.own_files()
    return {
        "path": path,
        "entries": entries,
        "dialect": reading.dialect,
        "model": model,
        "placed": placed,
        "unread": [name for name in texts if os.path.normpath(placed.get(name, name)) not in used],
        "answers": answers,
        "counts_epochs": _lacks(reading, DATASET_SIZE_INPUT),
        "findings": [finding.to_json() for finding in with_findings(reading, needs_ranks=False).findings],
    }


def _model_config(texts: Mapping[str, str]) -> str | None:
    """One in a folder is left to the job, which may name that folder."""
    found = []
    for name, text in texts.items():
        with suppress(ValueError, RecursionError):
            if "/" not in name and isinstance(config := json.loads(text), dict) and "model_type" in config:
                found.append(name)
    return found[0] if len(found) == 1 else None


def _entries(texts: Mapping[str, str], names: list[str]) -> list[str]:
    """The files that are most likely to start a job. The text decides where a name has no suffix."""
    ranks, refusals = {}, []
    for name in names:
        if name.lower().endswith((".md", ".txt", ".toml")):
            continue
        try:
            tier, score = _detect(name, _WatchedFiles(texts, {}))
            if not score and tier == _TIERS["shell"]:  # only its train script may show the framework
                tier, score = _detect(name, _WatchedFiles(texts, _place(texts, {}, partial(_detect, name))))
        except CfgxError as error:
            refusals += [error] if error.finding.code == "unsupported-job" else []
            continue
        if score:
            ranks[name] = (tier, score < _SURE)
    if refusals and not ranks:
        raise refusals[0]
    return [name for name, rank in ranks.items() if rank == min(ranks.values())]


def _detect(name: str, files: Files) -> tuple[int, int]:
    source = files.read(name)
    assert source is not None
    job = Job(source, files, {})
    if refusal := find_refusal(job):
        raise refusal
    tier = 0 if os.path.basename(name) == SETUP_MODULE else _TIERS[job.kind]
    return tier, max(dialect.detect(job) for dialect in DIALECTS.values())


def _place(
    texts: Mapping[str, str], placed: dict[str, str], read: Callable[[Files], object]
) -> dict[str, str]:
    """Moves each unused file to the first path that the job looks for, and that ends with the file's name."""
    while len(texts) > 1:
        files = _WatchedFiles(texts, placed)
        with suppress(CfgxError):  # the file that is missing may be the cause
            read(files)
        unused = [name for name in texts if name not in placed and os.path.normpath(name) not in files.opened]
        moves = (
            {name: path}
            for path in files.missed
            for name in unused
            if path.endswith(f"/{name}") and name != "__init__.py"
        )
        if (move := next(moves, None)) is None:
            break
        placed = placed | move
    return placed


def _lacks(reading: Reading, name: str) -> bool:
    """Whether the job leaves this fact open, so that an answer would overrule nothing."""
    plan = reading.plan
    if name == WORLD_SIZE_INPUT:
        return plan.parallel.world is None
    if name == DATASET_SIZE_INPUT:
        return plan.run.epochs is not None and plan.run.steps is None
    if name == _PARAMETERS_INPUT:
        return not (plan.model.layers and plan.model.hidden)
    if is_plan_key(name):
        return plan.get(name) is None or reading.is_unknown(name)
    return any(origin.kind == "unknown" and name in origin.inputs for origin in reading.origins.values())


def _ranks(answer: object) -> int:
    text = str(answer)
    if not (text.isdecimal() and 1 <= int(text) <= 2**24):
        hint = "Give a whole number, 1 or more."
        raise CfgxError("invalid-option", f"the number of ranks cannot be {text}", hint=hint)
    return int(text)
