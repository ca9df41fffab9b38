"""The codemod command."""

from typing import TYPE_CHECKING, Annotated

import typer

from cfgx.base.findings import CfgxError
from cfgx.cli import options, reports
from cfgx.cli.options import Format
from cfgx.cli.screen import Screen, counted
from cfgx.cli.terminal import DIFFERS, FINE, Terminal

if TYPE_CHECKING:
    from cfgx.api.codemodding import Codemod

_USAGE = "Write `cfgx codemod 'deepspeed->colossalai' PATH`, or give --from and --to."


def codemod(
    context: typer.Context,
    words: Annotated[
        list[str],
        typer.Argument(
            metavar="'SOURCE->TARGET' PATH", help="The two dialects, in quotes, and the repository."
        ),
    ],
    source: options.From = None,
    target: options.To = None,
    write: Annotated[
        bool, typer.Option("--write", help="Change the files instead of printing a diff.")
    ] = False,
    configs: Annotated[
        list[str] | None,
        typer.Option(
            "--config", metavar="FILE", help="A config that no launch command names. Can be repeated."
        ),
    ] = None,
    exclude: options.Exclude = None,
    verify_command: Annotated[
        str | None,
        typer.Option(
            "--verify-command",
            metavar="COMMAND",
            help="Run COMMAND on copies from before and after the change, and compare the losses, "
            "learning rates and weights.",
        ),
    ] = None,
    world_size: options.WorldSize = None,
    values: options.Set = None,
    verbose: options.Verbose = False,
    output_format: options.FormatOption = Format.TEXT,
    debug: options.Debug = False,
) -> int:
    """Rewrite a repository's training code for another framework.

    \b
    Example:
      cfgx codemod 'deepspeed->colossalai' . --write
    """
    from cfgx.api.codemodding import codemod as migrate
    from cfgx.cli.direction import arrow_was_eaten, parse_direction

    terminal: Terminal = context.obj
    terminal.redirected = arrow_was_eaten(words)
    if len(words) != 2 and not (len(words) == 1 and target):
        raise CfgxError("usage", "codemod takes a direction and one path", hint=_USAGE)
    direction = parse_direction(words, source, target)
    if direction.source is None:
        raise CfgxError("usage", "codemod needs the source dialect", hint=_USAGE)
    with terminal.progress() as progress:
        result = migrate(
            direction.path,
            direction.source,
            direction.target,
            write=write,
            configs=configs or (),
            exclude=exclude or (),
            world_size=world_size,
            values=options.parse_values(values),
            verify_command=verify_command,
            progress=progress,
        )
    if direction.shell_note is not None:
        result.findings.append(direction.shell_note)
    terminal.result(
        result.to_json() if terminal.as_json else {}, lambda screen: _print(screen, result, verbose)
    )
    return FINE if result.ok else DIFFERS


def _print(screen: Screen, result: "Codemod", verbose: bool) -> None:
    """`git apply` skips the report around the diff."""
    screen.line(_summary(result))
    if result.verification["status"] == "passed":
        screen.line(f"The job trains the same before and after: {result.verification['summary']}.")
    if result.written:
        for path in result.files:
            screen.line(f"Wrote {path}")
    elif result.rewritten:
        screen.line()
        reports.print_patch(screen, result.patch)
    reports.print_relevant(screen, result.findings, verbose)


def _summary(result: "Codemod") -> str:
    if not result.rewritten and not result.left:
        return "Nothing to change."
    left = f", {result.left} left for a manual step" if result.left else ""
    files = f"{counted(len(result.rewritten), 'file')} {'changed' if result.written else 'would change'}"
    summary = f"{counted(result.migrated, 'job')} migrated{left}; {files}."
    if result.verification["status"] == "failed":
        return f"The verification failed, so nothing was written. {summary}"
    if result.rewritten and not result.written:
        return f"{summary} To apply the diff, add --write."
    return summary
