"""What each route does. All of it works on the request's own text, and none of it starts a smoke run."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

from cfgx.api.checking import Check, check_held
from cfgx.api.comparing import Comparison, compare_readings
from cfgx.api.converting import OUTPUT_ROOT, translate
from cfgx.api.estimating import estimate_opened
from cfgx.api.explaining import explain as look_up
from cfgx.api.reading import Values, as_text, read_checked, read_opened_pair, with_dataset_size
from cfgx.api.rescaling import rescale_reading
from cfgx.api.summary import rate_curve, side_by_side, summarise
from cfgx.base.chart import line_chart
from cfgx.base.files import Files, to_text
from cfgx.base.writing import Rewritten
from cfgx.checks.repository import CheckOptions, FileToCheck
from cfgx.checks.running import NO_HARDWARE
from cfgx.checks.settings import Selection, Settings
from cfgx.memory.hardware import Hardware, parse_hardware
from cfgx.reference.entries import key_entry
from cfgx.reference.places import TABLES
from cfgx.schemas.keys import schema
from cfgx.schemas.parts import nothing_compared
from cfgx.service.models import (
    CheckRequest,
    ConvertRequest,
    DiffRequest,
    GivenFacts,
    Job,
    MemoryRequest,
    RescaleRequest,
    ShowRequest,
)
from cfgx.smoke.results import not_run
from cfgx.translator.dialects import parse_target
from cfgx.translator.reading import Reading

Json = dict[str, Any]
Curve = list[tuple[int, float]] | None
_KEY_COLUMNS = (
    "name",
    "dialect",
    "description",
    "spellings",
    "default",
    "until",
    "counterparts",
    "qualifiers",
)


def show(request: ShowRequest) -> Json:
    return _read(request, needs_ranks=False).to_json()


def convert(request: ConvertRequest) -> Json:
    hardware = _hardware(request)
    folder = os.path.join(OUTPUT_ROOT, parse_target(request.to)[0].name)
    source = _read(request, hardware)
    result = translate(
        source,
        request.to,
        folder,
        request.allow,
        hardware,
        request.to_world_size,
        request.engine,
        request.native,
    )
    if result.target is not None:
        result.verification = not_run("the service makes no smoke run; `cfgx convert --verify` does")
    sides = [side for side in (result.source, result.target) if side]
    curves = [rate_curve(side) for side in sides]
    compared = compare_readings(*sides) if result.target else None
    rows = side_by_side(result.source, result.target, result.changed) if result.target else []
    return result.to_json() | {
        "ok": result.ok,
        "after": {name: words for name, _, words in rows},
        "covered": compared.covered if compared else nothing_compared(),
        "contents": result.contents,
        "summaries": [summarise(side.plan) for side in sides],
        "curves": curves,
        "chart": _chart(("before", "after"), sides, curves),
    }


def _chart(names: tuple[str, str], sides: Sequence[Reading], curves: Sequence[Curve]) -> str:
    named = {
        f"{name}: {side.dialect}{'' if curve else ' (unknown)'}": curve or []
        for name, side, curve in zip(names, sides, curves, strict=False)
    }
    return line_chart(f"The learning rate at each step, {' and '.join(names)}", named)


def diff(request: DiffRequest) -> Json:
    comparison = _compare(request)
    return comparison.to_json() | {"ok": comparison.ok}


def compare(request: DiffRequest) -> Json:
    comparison = _compare(request)
    sides = (comparison.left, comparison.right)
    return comparison.to_json() | {
        "ok": comparison.ok,
        "rows": side_by_side(*sides),
        "chart": _chart(("A", "B"), sides, [rate_curve(side) for side in sides]),
    }


def _compare(request: DiffRequest) -> Comparison:
    left, right = request.left, request.right
    pair = read_opened_pair(
        [_open(left), _open(right)],
        (left.dialect, right.dialect),
        (left.world_size or request.world_size, right.world_size or request.world_size),
        _values(request),
        (_values(left), _values(right)),
        (left.model, right.model),
    )
    return compare_readings(*pair)


def check(request: CheckRequest) -> Json:
    return _verdict(_check(request, mend=False))


def fix(request: CheckRequest) -> Json:
    result = _check(request, mend=True)
    return _verdict(result) | {"contents": _contents(result.rewritten)}


def _check(request: CheckRequest, *, mend: bool) -> Check:
    path, files = _open(request)
    entries = (
        [FileToCheck(name, path) for name in request.files] if path == os.curdir else [FileToCheck(path)]
    )
    options = CheckOptions(
        request.dialect, request.world_size, as_text(_values(request)), request.model, _hardware(request)
    )
    selection = Selection(Settings(), request.select, request.ignore)
    return check_held(entries, files, options, selection, mend=mend, keep=False)


def _verdict(result: Check) -> Json:
    return result.to_json() | {"ok": result.ok and not result.unread}


def rescale(request: RescaleRequest) -> Json:
    result = rescale_reading(_read(request), request.to_world_size, _hardware(request))
    return result.to_json() | {
        "ok": result.ok,
        "contents": _contents(result.rewritten),
        "rows": side_by_side(result.before, result.after) if result.after else [],
    }


def _contents(rewritten: Sequence[Rewritten]) -> dict[str, str]:
    return {file.path: to_text(file.after) for file in rewritten}


def memory(request: MemoryRequest) -> Json:
    path, files = _open(request)
    hardware = _hardware(request)
    return estimate_opened(
        path, files, hardware, request.dialect, request.world_size, _values(request), request.model
    ).to_json()


def keys(_: None) -> Json:
    entries = (key_entry(key).to_json() for table in TABLES for key in schema(table))
    return {"keys": [{name: entry[name] for name in _KEY_COLUMNS} for entry in entries], "findings": []}


def explain(request: tuple[str, str | None]) -> Json:
    return look_up(*request).to_json()


def _open(job: Job) -> tuple[str, Files]:
    only = next(iter(job.files)) if len(job.files) == 1 else os.curdir
    return job.path or only, Files(job.files, disk=False)


def _read(request: ShowRequest, hardware: Hardware = NO_HARDWARE, *, needs_ranks: bool = True) -> Reading:
    path, files = _open(request)
    return read_checked(
        path,
        files,
        request.dialect,
        request.world_size,
        _values(request),
        request.model,
        hardware,
        needs_ranks=needs_ranks,
    )


def _values(facts: GivenFacts) -> Values:
    return with_dataset_size(facts.values, facts.dataset_size)


def _hardware(request: MemoryRequest) -> Hardware:
    return parse_hardware(request.gpu, request.host_memory, request.parameters)
