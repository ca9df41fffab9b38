"""The docs and schema commands."""

import os
from typing import Annotated

import typer

from cfgx.cli import options
from cfgx.cli.options import Format
from cfgx.cli.terminal import FINE, Terminal


def docs(
    context: typer.Context,
    output: Annotated[
        str,
        typer.Option(
            "--output", "-o", metavar="DIR", help="The output directory. Default: cfgx-out/reference."
        ),
    ] = os.path.join("cfgx-out", "reference"),
    force: options.Force = False,
    output_format: options.FormatOption = Format.TEXT,
    debug: options.Debug = False,
) -> int:
    """Write the reference of keys, rules and codemods as Markdown.

    \b
    Example:
      cfgx docs -o reference
    """
    from cfgx.api.explaining import write_reference

    terminal: Terminal = context.obj
    files = write_reference(output, force=force)
    summary = f"Wrote {len(files)} files. Start at {os.path.join(output, 'index.md')}"
    terminal.result({"files": files, "findings": []}, lambda screen: screen.line(summary))
    return FINE


def schema(
    name: Annotated[
        str,
        typer.Argument(metavar="DIALECT", help=f"A dialect, or accelerate, or plan. {options.DIALECT_HELP}"),
    ],
    output_format: options.FormatOption = Format.TEXT,
    debug: options.Debug = False,
) -> int:
    """Print a JSON Schema, for completion and hover in an editor.

    \b
    Example:
      cfgx schema deepspeed > deepspeed.schema.json
    """
    from cfgx.api.explaining import json_schema_text

    print(json_schema_text(name), end="")
    return FINE
