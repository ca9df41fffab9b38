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
        typer.Option("--output", "-o", metavar="DIR", help="Where to write; by default cfgx-out/reference."),
    ] = os.path.join("cfgx-out", "reference"),
    force: options.Force = False,
    output_format: options.FormatOption = Format.TEXT,
    debug: options.Debug = False,
) -> int:
    """Write the reference, as Markdown: every key, rule and codemod."""
    from cfgx.api.explaining import write_reference

    terminal: Terminal = context.obj
    files = write_reference(output, force=force)
    summary = f"wrote {len(files)} files; start at {os.path.join(output, 'index.md')}"
    terminal.result({"files": files, "findings": []}, lambda screen: screen.line(summary))
    return FINE


def schema(
    name: Annotated[
        str,
        typer.Argument(
            metavar="DIALECT", help="A dialect, such as deepspeed@0.14.4; or accelerate, or plan."
        ),
    ],
    output_format: options.FormatOption = Format.TEXT,
    debug: options.Debug = False,
) -> int:
    """Print a JSON Schema, for completion and hover in an editor."""
    from cfgx.api.explaining import json_schema_text

    print(json_schema_text(name), end="")
    return FINE
