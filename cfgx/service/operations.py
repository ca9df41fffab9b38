"""What each route does. All of it works on the request's own text, and none of it starts a smoke run."""

from __future__ import annotations

import os
from typing import Any

from cfgx.api.checking import check_held
from cfgx.api.comparing import compare_readings
from cfgx.api.converting import OUTPUT_ROOT, translate
from cfgx.api.estimating import estimate_opened
from cfgx.api.explaining import explain as look_up
from cfgx.api.reading import as_text, read_checked, read_opened_pair
from cfgx.api.summary import rate_curve, side_by_side, summarise
from cfgx.base.chart import line_chart
from cfgx.base.files import Files
from cfgx.checks.repository import CheckOptions, FileToCheck
from cfgx.checks.running import NO_HARDWARE
from cfgx.checks.settings import Selection, Settings
from cfgx.memory.hardware import Hardware, parse_hardware
from cfgx.schemas.parts import nothing_compared
from cfgx.service.models import CheckRequest, ConvertRequest, DiffRequest, Job, MemoryRequest, ShowRequest
from cfgx.smoke.results import not_run
from cfgx.translator.dialects import parse_target
from cfgx.translator.reading import Reading

Json = dict[str, Any]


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
        "chart": _chart(sides, curves),
    }


def _chart(sides: list[Reading], curves: list[list[tuple[int, float]] | None]) -> str:
    named = {
        f"{when}: {side.dialect}{'' if curve else ' (unknown)'}": curve or []
        for when, side, curve in zip(("before", "after"), sides, curves, strict=False)
    }
    return line_chart("The learning rate at each step, before and after", named)


def diff(request: DiffRequest) -> Json:
    sides = (request.left, request.right)
    dialects = (request.left.dialect, request.right.dialect)
    pair = read_opened_pair([_open(side) for side in sides], dialects, request.world_size, request.values)
    comparison = compare_readings(*pair)
    return comparison.to_json() | {"ok": comparison.ok}


def check(request: CheckRequest) -> Json:
    path, files = _open(request)
    entries = (
        [FileToCheck(name, path) for name in request.files] if path == os.curdir else [FileToCheck(path)]
    )
    options = CheckOptions(
        request.dialect, request.world_size, as_text(request.values), request.model, _hardware(request)
    )
    result = check_held(entries, files, options, Selection(Settings(), request.select, request.ignore))
    return result.to_json() | {"ok": result.ok and not result.unread}


def memory(request: MemoryRequest) -> Json:
    path, files = _open(request)
    hardware = _hardware(request)
    return estimate_opened(
        path, files, hardware, request.dialect, request.world_size, request.values, request.model
    ).to_json()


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
        request.values,
        request.model,
        hardware,
        needs_ranks=needs_ranks,
    )


def _hardware(request: MemoryRequest) -> Hardware:
    return parse_hardware(request.gpu, request.host_memory, request.parameters)
