"""The rescale command."""

from typing import TYPE_CHECKING, Annotated

import typer

from cfgx.cli import options, reports
from cfgx.cli.options import Format
from cfgx.cli.screen import Cell, Screen
from cfgx.cli.terminal import DIFFERS, FINE, Terminal
from cfgx.schemas.key_types import PlanKey

if TYPE_CHECKING:
    from cfgx.api.rescaling import Rescaling
    from cfgx.translator.reading import Reading

_ALWAYS: tuple[PlanKey, ...] = (
    "parallel.world",
    "parallel.data",
    "batch.micro",
    "batch.accumulation",
    "batch.global",
)


def rescale(
    context: typer.Context,
    path: Annotated[
        str, typer.Argument(metavar="FILE", help="A launch script, config, train script or folder.")
    ],
    to_world_size: Annotated[
        int, typer.Option("--to-world-size", metavar="N", help="The new total number of GPUs.")
    ],
    write: Annotated[
        bool, typer.Option("--write", help="Change the files instead of printing a diff.")
    ] = False,
    checkpoint: options.Checkpoint = None,
    allow: options.Allow = None,
    source: options.From = None,
    world_size: options.WorldSize = None,
    values: options.Set = None,
    model: options.Model = None,
    parameters: options.Parameters = None,
    gpu: options.Gpu = None,
    host_memory: options.HostMemory = None,
    verbose: options.Verbose = False,
    output_format: options.FormatOption = Format.TEXT,
    debug: options.Debug = False,
) -> int:
    """Change a job's GPU count without changing its training.

    \b
    Example:
      cfgx rescale run.sh --to-world-size 16 --write
    """
    from cfgx.api.rescaling import rescale as rescale_job

    terminal: Terminal = context.obj
    if checkpoint is not None:
        terminal.share_with_worker()
    with terminal.progress() as progress:
        result = rescale_job(
            path,
            to_world_size,
            dialect=source,
            world_size=world_size,
            values=options.parse_values(values),
            model=model,
            gpu=gpu,
            host_memory=host_memory,
            parameters=parameters,
            checkpoint=checkpoint,
            allow=allow or (),
            write=write,
            progress=progress,
        )
    terminal.result(
        result.to_json() if terminal.as_json else {}, lambda screen: _print(screen, result, verbose)
    )
    return FINE if result.ok else DIFFERS


def _print(screen: Screen, result: "Rescaling", verbose: bool) -> None:
    """`git apply` skips the report around the diff."""
    from cfgx.schemas.plan import KEYS
    from cfgx.schemas.plan_keys import weight

    screen.line(_verdict(result))
    if result.after is None:
        reports.print_relevant(screen, result.findings, verbose)
        return
    screen.line()
    if result.files and not result.written:
        reports.print_patch(screen, result.patch + b"\n")
    old, new = result.before.plan, result.after.plan
    moved = [key for key in KEYS if weight(key) == "layout" and old.get(key) != new.get(key)]
    rows: list[list[Cell]] = [
        [(key, "dim"), _value(result.before, key), _value(result.after, key)]
        for key in dict.fromkeys([*_ALWAYS, *moved])
    ]
    screen.table(["", "before", "after"], rows)
    reports.print_relevant(screen, result.findings, verbose)
    if result.checkpoint and result.ok:
        from cfgx.cli.checkpoint import print_moved

        print_moved(screen, result.checkpoint)


def _verdict(result: "Rescaling") -> str:
    names = ", ".join(result.files)
    if result.after is None or not result.ok:
        advice = " The diff is a starting point, which you can apply with `git apply`." if names else ""
        return f"Nothing was changed, because of the errors below.{advice}"
    if not names:
        return "No file needs to change."
    return (
        f"Wrote {names}." if result.written else f"The job can be rescaled. To change {names}, add --write."
    )


def _value(reading: "Reading", key: PlanKey) -> str:
    value = reading.plan.get(key)
    if value is None:
        return "?" if key in _ALWAYS or reading.is_unknown(key) else "-"
    return str(value)
