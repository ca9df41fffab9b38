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
        int, typer.Option("--to-world-size", metavar="N", help="The new number of all ranks.")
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
    output_format: options.FormatOption = Format.TEXT,
    debug: options.Debug = False,
) -> int:
    """Edit a job for another GPU count, with its batch and schedule."""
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
    terminal.result(result.to_json() if terminal.as_json else {}, lambda screen: _print(screen, result))
    return FINE if result.ok else DIFFERS


def _print(screen: Screen, result: "Rescaling") -> None:
    """The diff comes first, and `git apply` skips the report behind it."""
    from cfgx.schemas.plan import KEYS
    from cfgx.schemas.plan_keys import weight

    if result.after is None:
        reports.print_findings(screen, result.findings)
        screen.line("Nothing was changed.")
        return
    if result.files and not result.written:
        reports.print_patch(screen, result.patch + b"\n")
    old, new = result.before.plan, result.after.plan
    moved = [key for key in KEYS if weight(key) == "layout" and old.get(key) != new.get(key)]
    rows: list[list[Cell]] = [
        [(key, "dim"), _value(result.before, key), _value(result.after, key)]
        for key in dict.fromkeys([*_ALWAYS, *moved])
    ]
    screen.table(["", "before", "after"], rows)
    screen.line()
    reports.print_findings(screen, result.findings)
    if result.checkpoint and result.ok:
        from cfgx.cli.checkpoint import print_moved

        print_moved(screen, result.checkpoint)
    names = ", ".join(result.files)
    if not result.ok:
        advice = " The diff is a start; `git apply` takes it." if result.files else ""
        screen.line(f"Nothing was changed.{advice}")
    elif not result.files:
        screen.line("No file needs to change.")
    else:
        screen.line(f"Wrote {names}." if result.written else f"Give --write to change {names}.")


def _value(reading: "Reading", key: PlanKey) -> str:
    value = reading.plan.get(key)
    if value is None:
        return "?" if key in _ALWAYS or reading.is_unknown(key) else "-"
    return str(value)
