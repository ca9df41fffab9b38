"""The memory command."""

import textwrap
from typing import TYPE_CHECKING, Annotated

import typer

from cfgx.cli import options, reports
from cfgx.cli.options import Format
from cfgx.cli.screen import Cell, Screen, counted
from cfgx.cli.terminal import DIFFERS, FINE, Terminal
from cfgx.memory.hardware import Hardware, amount, count

if TYPE_CHECKING:
    from cfgx.api.estimating import MemoryReport
    from cfgx.memory.building import Building
    from cfgx.memory.estimating import Usage

_STYLES = ("blue", "cyan", "magenta", "yellow", "dim")
_MARKS = "WGOAB"
_LABEL, _FIGURE, _LONGEST_BAR = 17, 9, 60


def memory(
    context: typer.Context,
    path: Annotated[str, typer.Argument(metavar="FILE", help="The job; - reads standard input.")],
    gpu: options.Gpu = None,
    host_memory: options.HostMemory = None,
    parameters: options.Parameters = None,
    model: options.Model = None,
    dialect: options.From = None,
    world_size: options.WorldSize = None,
    values: options.Set = None,
    output_format: options.FormatOption = Format.TEXT,
    debug: options.Debug = False,
) -> int:
    """Estimate the memory use of each GPU and each node.

    \b
    Example:
      cfgx memory run.sh --gpu a100-80g --host-memory 512GB
    """
    from cfgx.api.estimating import estimate_memory

    report = estimate_memory(
        path,
        gpu=gpu,
        host_memory=host_memory,
        parameters=parameters,
        model=model,
        dialect=dialect,
        world_size=world_size,
        values=options.parse_values(values),
    )
    terminal: Terminal = context.obj
    terminal.result(report.to_json(), lambda screen: _print(screen, report))
    return DIFFERS if any(finding.severity == "error" for finding in report.findings) else FINE


def _print(screen: Screen, report: "MemoryReport") -> None:
    found, hardware, plan = report.estimate, report.hardware, report.reading.plan
    _wrap(screen, _verdict(report))
    size = f"{count(found.parameters)} parameters"
    ranks = counted(plan.parallel.world, "GPU")
    _wrap(screen, f"{report.reading.path}: {size}, {plan.precision.dtype}, {ranks}; {found.layout}")
    room = hardware.gpu.memory if hardware.gpu else None
    whose = f" (stage {found.stages.index(found.fullest)}, the fullest)" if found.stages[1:] else ""
    _chart(
        screen,
        f"GPU memory for each rank{whose}",
        found.fullest.gpu,
        hardware.gpu.name if hardware.gpu else "",
        room,
    )
    if found.stages[1:]:
        screen.line()
        screen.line(("Each pipeline stage", "bold"))
        for at, stage in enumerate(found.stages):
            _row(screen, f"stage {at}", stage.gpu.total, _stack(screen, stage.gpu, max(found.gpu, room or 0)))
    _chart(screen, "Host memory for each node", found.node, "the node", hardware.host_memory)
    if found.disk:
        _row(screen, "and on NVMe", found.disk, [])
    _chart_building(screen, found.building, hardware)
    for title, lines in (
        ("To make it fit", [step.reason for step in report.remedies]),
        ("Assumptions", found.assumptions),
    ):
        if lines:
            screen.line()
            screen.line((title, "bold"))
        for line in lines:
            _wrap(screen, line, "  - ")
    if report.findings:
        screen.line()
    reports.print_findings(screen, report.findings)


def _verdict(report: "MemoryReport") -> str:
    found, hardware = report.estimate, report.hardware
    need = f"about {amount(found.gpu)} on each GPU"
    if not found.fullest.gpu.activations:
        need += " (without activations)"
    if found.node.total:
        need += f" and {amount(found.node.total)} on each node"
    if report.fits is False:
        if found.fits(hardware):
            return f"The job does not fit while the model is built. After that, it needs {need}."
        advice = ' Apply the changes under "To make it fit".' if report.remedies else ""
        return f"The job does not fit. It needs {need}.{advice}"
    limits = {"--gpu NAME": hardware.gpu, "--host-memory SIZE": hardware.host_memory}
    missing = " and ".join(option for option, given in limits.items() if given is None)
    if report.fits is None:
        return f"The job needs {need}. To check whether it fits, add {missing}."
    advice = f" To check both limits, add {missing}." if missing else ""
    return f"The estimate fits the hardware that you gave: {need}.{advice}"


def _chart(screen: Screen, title: str, usage: "Usage", holder: str, room: int | None) -> None:
    from cfgx.memory.fitting import PARTS

    screen.line()
    screen.line((title, "bold"))
    scale = max(usage.total, room or 0)
    for at, (label, size) in enumerate(zip(PARTS.values(), usage, strict=True)):
        if title.startswith("GPU") and label == "activations" and not size:
            screen.line(f"  {label}".ljust(_LABEL), "omitted".rjust(_FIGURE))
        elif size or (label != "buffers" and title.startswith("GPU")):
            _row(screen, label, size, [(_MARKS[at] * _length(screen, size, scale), _STYLES[at])])
    _row(screen, "total", usage.total, _stack(screen, usage, scale))
    if room is not None:
        _row(screen, holder, room, [("-" * _length(screen, room, scale), "dim")])
        spare = room - usage.total
        verdict = (
            f"fits, with {amount(spare)} to spare" if spare >= 0 else f"does not fit, by {amount(-spare)}"
        )
        if spare >= 0 and title.startswith("GPU") and not usage.activations:
            verdict = f"leaves {amount(spare)} for activations"
        screen.line("  ", (verdict, "green" if spare >= 0 else "bold red"))


def _chart_building(screen: Screen, building: "Building", hardware: Hardware) -> None:
    rows = (
        ("each GPU", building.gpu, building.fits_gpu(hardware)),
        ("each node", building.host, building.fits_host(hardware)),
    )
    screen.line()
    screen.line(("While the model is built", "bold"))
    for label, size, fits in rows:
        if size:
            _row(screen, label, size, [] if fits else [("does not fit", "bold red")])


def _length(screen: Screen, size: int, scale: int) -> int:
    return round(size / (scale or 1) * max(0, min(_LONGEST_BAR, screen.width - _LABEL - _FIGURE - 3)))


def _stack(screen: Screen, usage: "Usage", scale: int) -> list[Cell]:
    ends = [_length(screen, sum(usage[:at]), scale) for at in range(len(usage) + 1)]
    return [(_MARKS[at] * (ends[at + 1] - ends[at]), _STYLES[at]) for at in range(len(usage))]


def _row(screen: Screen, label: str, size: int, bar: list[Cell]) -> None:
    screen.line(f"  {label}".ljust(_LABEL), amount(size).rjust(_FIGURE), "  ", *bar)


def _wrap(screen: Screen, text: str, lead: str = "") -> None:
    indent = " " * len(lead)
    for line in textwrap.wrap(
        text, max(20, screen.width), initial_indent=lead, subsequent_indent=indent, break_on_hyphens=False
    ):
        screen.line(line)
